// Converts pointer input on the canvas into selections, zoom and pan.

const MAX_FREEZE_MS = 1300; // the tracker buffers 2 s of images, and the request adds latency
const MIN_DRAG_CSS_PX = 8; // along either axis
// A shorter drag is a box around a small target if it spans these along both axes.
const MIN_SMALL_BOX_CSS_PX = 2;
const MIN_SMALL_BOX_IMAGE_PX = 4;
const MAX_TAP_MS = 200; // a finger slips by a few CSS pixels during a tap
const WHEEL_PX_PER_DOUBLING = 300;
const WHEEL_LINE_PX = 33;

const getMidpoint = ([[x0, y0], [x1, y1]]) => [(x0 + x1) / 2, (y0 + y1) / 2];
const getDistance = ([[x0, y0], [x1, y1]]) => Math.max(Math.hypot(x1 - x0, y1 - y0), 1);
const getCanvasPoint = (event) => [event.offsetX, event.offsetY];

export class GestureRecogniser {
  #pointers = new Map(); // canvas points by pointer id
  #drag = null; // its corners are in image pixels
  #viewport;

  /** `onSelect` receives `{ box }` or `{ point }` in image pixels. `onChange` requests a redraw. */
  constructor(canvas, viewport, { onSelect, onChange }) {
    this.#viewport = viewport;
    const addListener = (target, type, handler) => {
      const listener = (event) => {
        handler(event);
        onChange();
      };
      target.addEventListener(type, listener, { passive: false });
    };
    addListener(canvas, "pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#beginGesture(event);
    });
    addListener(canvas, "pointermove", (event) => this.#movePointer(event));
    addListener(canvas, "pointerup", (event) => {
      this.#movePointer(event);
      const target = this.#drag && this.#classifyDrag(event);
      this.#removePointer(event);
      if (target) onSelect(target);
    });
    addListener(canvas, "pointercancel", (event) => this.#removePointer(event));
    addListener(canvas, "contextmenu", (event) => event.preventDefault());
    addListener(canvas, "wheel", (event) => {
      event.preventDefault();
      const deltaPx = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_LINE_PX);
      viewport.zoomAndPan(2 ** (-deltaPx / WHEEL_PX_PER_DOUBLING), getCanvasPoint(event));
    });
    addListener(window, "keydown", (event) => event.key === "Escape" && this.cancelDrag());
  }

  /** Whether the displayed frame must not change, because a box is being drawn on it. */
  get isFrozen() {
    return Boolean(this.#drag) && performance.now() - this.#drag.startMs < MAX_FREEZE_MS;
  }

  get dragBox() {
    if (!this.#drag) return null;
    const [[x0, y0], [x1, y1]] = this.#drag.corners;
    return [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
  }

  cancelDrag() {
    this.#drag = null;
  }

  /** A second finger, or a mouse button other than the primary, pans instead of selecting. */
  #beginGesture(event) {
    const isDrag = event.button === 0 && this.#pointers.size === 0;
    const corner = this.#viewport.toImagePoint(getCanvasPoint(event));
    this.#drag = isDrag ? { corners: [corner, corner], startMs: event.timeStamp } : null;
    this.#pointers.set(event.pointerId, getCanvasPoint(event));
  }

  #movePointer(event) {
    if (!this.#pointers.has(event.pointerId)) return;
    const before = [...this.#pointers.values()];
    const after = [...this.#pointers.set(event.pointerId, getCanvasPoint(event)).values()];
    if (this.#drag) this.#drag.corners[1] = this.#viewport.toImagePoint(after[0]);
    else if (after.length === 1) this.#viewport.zoomAndPan(1, before[0], after[0]);
    else this.#viewport.zoomAndPan(getDistance(after) / getDistance(before), getMidpoint(before), getMidpoint(after));
  }

  #removePointer(event) {
    this.#pointers.delete(event.pointerId);
    this.cancelDrag();
  }

  /** Return the target, or null if the gesture lies outside the image. */
  #classifyDrag(event) {
    const { scale, imageSize } = this.#viewport;
    const box = this.dragBox;
    const [left, top, width, height] = box;
    if (left > imageSize[0] || top > imageSize[1] || left + width < 0 || top + height < 0) return null;
    const isTap = event.pointerType !== "mouse" && event.timeStamp - this.#drag.startMs < MAX_TAP_MS;
    const minSmallSide = Math.max(MIN_SMALL_BOX_IMAGE_PX, MIN_SMALL_BOX_CSS_PX / scale);
    const isSmallBox = !isTap && Math.min(width, height) >= minSmallSide;
    const isBox = isSmallBox || Math.max(width, height) * scale >= MIN_DRAG_CSS_PX;
    return isBox ? { box } : { point: getMidpoint(this.#drag.corners) };
  }
}
