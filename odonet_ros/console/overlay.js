// Draws a frame, the tracker's estimate and the user's selection.

const ARROW_LOOKAHEAD_S = 0.5;

const getColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
export const getVelocity = (estimate) => estimate.own_velocity ?? estimate.velocity;

/** `draft` is a box or a point that the server has not validated. All but `bitmap` are in image pixels. */
export function drawScene(canvas, viewport, { bitmap, estimate, selectedBox, draft }) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!bitmap) return;
  const [context, scale] = [canvas.getContext("2d"), viewport.scale];
  context.scale(devicePixelRatio, devicePixelRatio);
  context.translate(...viewport.origin);
  context.scale(scale, scale);
  context.drawImage(bitmap, 0, 0, ...viewport.imageSize);

  const strokePath = (path, colourName, dashes = []) => {
    context.lineJoin = context.lineCap = "round";
    context.setLineDash(dashes.map((length) => length / scale));
    for (const [style, width] of [["#0009", 4.5], [getColour(colourName), 2.5]]) {
      Object.assign(context, { strokeStyle: style, lineWidth: width / scale }).stroke(path);
    }
  };
  if (estimate?.drift_warning && estimate.rival) strokePath(createRectangle(estimate.rival), "error", [4, 7]);
  if (estimate?.box) {
    const colourName = estimate.state === "tracking" ? "success" : "warning";
    strokePath(createRectangle(estimate.box), colourName);
    if (estimate.velocity) strokePath(createArrow(estimate.box, getVelocity(estimate), 9 / scale), colourName);
  }
  if (selectedBox) strokePath(createRectangle(selectedBox), "success");
  if (draft?.box) strokePath(createRectangle(draft.box), "text", [6, 7]);
  if (draft?.point) strokePath(createCircle(draft.point, 14 / scale), "text");
}

function createRectangle(box) {
  const path = new Path2D();
  path.rect(...box);
  return path;
}

function createCircle([x, y], radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

/** An arrow from the box's centre to its extrapolated position. The velocity is in px/s. */
function createArrow([left, top, width, height], [vx, vy], headLength) {
  const path = new Path2D();
  if (Math.hypot(vx, vy) * ARROW_LOOKAHEAD_S < headLength) return path;
  const [x, y] = [left + width / 2, top + height / 2];
  const [endX, endY] = [x + vx * ARROW_LOOKAHEAD_S, y + vy * ARROW_LOOKAHEAD_S];
  path.moveTo(x, y);
  path.lineTo(endX, endY);
  for (const angleOffset of [-0.5, 0.5]) {
    const angle = Math.atan2(vy, vx) + angleOffset;
    path.moveTo(endX, endY);
    path.lineTo(endX - headLength * Math.cos(angle), endY - headLength * Math.sin(angle));
  }
  return path;
}
