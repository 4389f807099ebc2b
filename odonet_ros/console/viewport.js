// The zoomable transform between image pixels and the canvas's CSS pixels.

const MAX_SCALE = 12; // CSS pixels per image pixel

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export class Viewport {
  imageSize = [1, 1];
  zoom = 1; // 1 fits the complete image
  #centre = [0.5, 0.5]; // in fractions of the image, so that it survives a change of resolution
  #canvas;

  constructor(canvas) {
    this.#canvas = canvas;
  }

  get #canvasSize() {
    return [this.#canvas.clientWidth, this.#canvas.clientHeight];
  }

  get #fitScale() {
    return Math.min(...this.#canvasSize.map((length, axis) => length / this.imageSize[axis]));
  }

  /** CSS pixels per image pixel. */
  get scale() {
    return this.#fitScale * this.zoom;
  }

  /** The image's top-left corner on the canvas. */
  get origin() {
    const maxOffset = Math.min(this.zoom - 1, 0.5); // centres a fitted image, and keeps a zoomed one in view
    return this.#canvasSize.map((length, axis) => {
      const centre = clamp(this.#centre[axis], 0.5 - maxOffset, 0.5 + maxOffset);
      return length / 2 - centre * this.imageSize[axis] * this.scale;
    });
  }

  toImagePoint(canvasPoint) {
    return this.origin.map((offset, axis) => (canvasPoint[axis] - offset) / this.scale);
  }

  /** Multiply the zoom by `factor`, and move the image point under `source` to `destination`. */
  zoomAndPan(factor, source, destination = source) {
    const anchor = this.toImagePoint(source);
    this.zoom = clamp(this.zoom * factor, 1, Math.max(MAX_SCALE / this.#fitScale, 1));
    this.#centre = this.#canvasSize.map(
      (length, axis) => (anchor[axis] + (length / 2 - destination[axis]) / this.scale) / this.imageSize[axis],
    );
  }
}
