// Polls for one frame at a time, shows the tracker's state, and posts target selections.
// Boxes are [x, y, width, height] and points are [x, y], in pixels of the full-resolution image.

import { RejectionError, describeError, postAction, sendRequest } from "./api.js";
import { getElement, setText, sleep, waitForVisibilityChange } from "./dom.js";
import { pollFollower } from "./follower.js";
import { GestureRecogniser } from "./gestures.js";
import { drawScene, getVelocity } from "./overlay.js";
import { Viewport } from "./viewport.js";

const MIN_FRAME_INTERVAL_MS = 40;
const STALL_TIMEOUT_MS = 1500;
const RETRY_INTERVAL_MS = 1000;
const CATCH_UP_TIMEOUT_MS = 30000;
const PAUSED_CAMERA_AGE_S = 4;
const MAX_DELAYED_ESTIMATES = 2; // published before a selection, but received after its response
const ERROR_DISPLAY_MS = 8000;
const MIN_FULL_RESOLUTION_ZOOM = 2;
const HINT = matchMedia("(pointer: coarse)").matches
  ? "Tap a target, or drag a box around it. Pinch to zoom."
  : "Click a target, or drag a box around it. Scroll to zoom.";
const STATE_LABELS = {
  connecting: "Connecting",
  offline: "Offline",
  unresponsive: "No response",
  selecting: "Select a target",
  busy: "Selecting…",
  done: "Selected",
  idle: "No target",
  tracking: "Tracking",
  uncertain: "Uncertain",
  lost: "Lost",
};
const DRIFT_CAUSE_LABELS = {
  care_disagrees: "appearance mismatch",
  identity: "may be another object",
  weak_match: "low match score",
  rival: "distractor nearby",
  size_change: "abrupt size change",
  odd_motion: "unexpected motion",
  offset_spike: "abrupt position shift",
  offset_pull: "offset towards a distractor",
  image_edge: "at the image edge",
  just_found: "recently re-detected",
};

const canvas = getElement("frame");
const viewport = new Viewport(canvas);
const gestures = new GestureRecogniser(canvas, viewport, { onSelect: selectTarget, onChange: renderPage });

let status = null; // the latest Console-Status header
let connectionError = ""; // why `status` is out of date
let frame = null; // the displayed frame's metadata and bitmap
let pendingTarget = null; // the box or point whose selection is in progress
let selection = null; // the box and stamp that the server has validated, and that this page can accept
let actionError = null;
let isDone = false;

// Polling

const hasAction = (action) => !isDone && Boolean(status?.actions.includes(action));

async function fetchFrame() {
  const isZoomed = viewport.zoom >= MIN_FULL_RESOLUTION_ZOOM;
  const lastId = frame?.isZoomed === isZoomed ? frame.id : 0;
  const response = await sendRequest(`view?after=${lastId}${isZoomed ? "&zoomed" : ""}`);
  const jpeg = await response.blob();
  const bitmap = jpeg.size ? await createImageBitmap(jpeg) : null;
  const previousStreamId = status?.stream_id;
  status = JSON.parse(response.headers.get("Console-Status"));
  if (status.stream_id !== previousStreamId) resetSelection(); // another program now serves this address
  if (gestures.isFrozen) return bitmap?.close();
  const reused = !bitmap && frame?.id === status.frame?.id ? frame?.bitmap : null;
  if (!reused) frame?.bitmap.close();
  frame = bitmap || reused ? { ...status.frame, isZoomed, bitmap: bitmap ?? reused } : null;
  if (frame) viewport.imageSize = [frame.width, frame.height];
}

function setConnectionError(message) {
  connectionError = message;
  renderPage();
}

/** Tell the server that the page is still open. Resolve when it is visible again. */
async function waitWhileHidden() {
  setConnectionError("Paused while the page is hidden.");
  while (document.hidden) {
    const heartbeat = sendRequest("heartbeat").catch(() => sleep(RETRY_INTERVAL_MS));
    await Promise.race([heartbeat, waitForVisibilityChange()]);
  }
}

async function pollFrames() {
  while (!isDone) {
    if (document.hidden) await waitWhileHidden();
    const frameInterval = sleep(MIN_FRAME_INTERVAL_MS);
    const stallTimer = setTimeout(setConnectionError, STALL_TIMEOUT_MS, "The connection has stalled.");
    const error = await fetchFrame().then(() => "", describeError);
    clearTimeout(stallTimer);
    setConnectionError(error);
    // A hidden page's timers can be delayed by a minute, which would interrupt the heartbeat.
    if (!document.hidden) await (error ? sleep(RETRY_INTERVAL_MS) : frameInterval);
  }
}

// Rendering

function getState() {
  if (isDone) return "done";
  if (connectionError) return "offline";
  if (!status) return "connecting";
  if (pendingTarget) return "busy";
  return hasAction("stop") ? (status.estimate?.state ?? "unresponsive") : "selecting";
}

function getNotice() {
  if (isDone) return "Tracking continues in the terminal. You can close this page.";
  if (connectionError || !status) return connectionError;
  if (!status.frame) return `Waiting for frames from ${status.source || "the camera"}`;
  if (status.frame.error) return `Cannot display the frame: ${status.frame.error}`;
  return status.frame.stale ? `No new frame for ${Math.round(status.frame.age_s)} s` : "";
}

function getWarning(estimate) {
  if (getState() === "unresponsive" && !getNotice()) return "The tracker is not responding";
  if (estimate?.state === "lost") return "Target lost: searching";
  if (!estimate?.drift_warning) return "";
  const causes = estimate.drift_causes.slice(0, 2).map((cause) => DRIFT_CAUSE_LABELS[cause] ?? cause);
  return ["Drift warning", causes.join(", ")].filter(Boolean).join(": ");
}

const setMetric = (id, value, unit) => setText(id, value == null ? "–" : Math.round(value) + unit);

function renderPage() {
  const estimate = connectionError ? null : status?.estimate;
  const target = estimate?.box ? estimate : null;
  const [state, notice, warning] = [getState(), getNotice(), getWarning(estimate)];
  document.body.dataset.state = state;
  setText("state", STATE_LABELS[state]);
  setText("source", status?.source ?? "");
  setText("notice", notice).hidden = !notice;
  setText("warning", warning).hidden = !warning;
  getElement("warning").classList.toggle("critical", estimate?.drift_level !== "warning");
  setMetric("confidence", target && target.confidence * 100, "%");
  setMetric("risk", target && target.drift_risk * 100, "%");
  setMetric("speed", target?.velocity && Math.hypot(...getVelocity(target)), " px/s");
  setMetric("rate", estimate && status.rate_hz, " Hz");
  setMetric("latency", estimate?.latency_ms, " ms");
  if (actionError?.expiryMs < performance.now()) actionError = null;
  setText("hint", isDone ? "" : (actionError?.text ?? HINT)).classList.toggle("error", Boolean(actionError));
  getElement("metrics").hidden = getElement("stop").hidden = !hasAction("stop");
  getElement("stop").disabled = state === "idle";
  getElement("accept").hidden = !hasAction("accept");
  getElement("accept").disabled = state !== "selecting" || !selection;
  setText("zoom", `${viewport.zoom.toFixed(1)}× · Reset`).hidden = viewport.zoom === 1;
  canvas.classList.toggle("stale", !isDone && Boolean(notice));
  drawScene(canvas, viewport, {
    bitmap: frame?.bitmap,
    estimate: connectionError ? null : frame?.estimate,
    selectedBox: state === "offline" ? null : selection?.box,
    draft: gestures.dragBox ? { box: gestures.dragBox } : pendingTarget,
  });
}

// Target selection

function showError(text) {
  actionError = { text, expiryMs: performance.now() + ERROR_DISPLAY_MS };
}

function resetSelection() {
  selection = pendingTarget = actionError = null;
  viewport.zoom = 1;
  gestures.cancelDrag();
}

/** Run an asynchronous function, and show its error. */
async function runAction(action) {
  actionError = null;
  await action().catch((error) => showError(describeError(error)));
  renderPage();
}

/** The tracker publishes nothing until it has caught up with the camera. Stop ends the wait. */
async function waitForTarget(targetId, target) {
  const deadlineMs = performance.now() + CATCH_UP_TIMEOUT_MS;
  let idleCount = 0;
  let lastStamp = status.estimate?.stamp;
  while (pendingTarget === target && !(status.estimate?.target_id >= targetId)) {
    if (connectionError || status.frame?.age_s > PAUSED_CAMERA_AGE_S) return; // the notice explains the delay
    if (status.estimate?.state === "idle" && status.estimate.stamp !== lastStamp) idleCount += 1;
    if (idleCount > MAX_DELAYED_ESTIMATES || performance.now() > deadlineMs) {
      throw new RejectionError("the tracker did not catch up with the camera; select the target again");
    }
    lastStamp = status.estimate?.stamp;
    await sleep(MIN_FRAME_INTERVAL_MS);
  }
}

async function selectTarget(target) {
  if (!frame || connectionError || isDone) return;
  if (pendingTarget) return showError("The previous selection is still running. Select again when it ends.");
  const { stamp } = frame;
  pendingTarget = target;
  await runAction(async () => {
    try {
      const result = await postAction("select", { ...target, stamp });
      isDone ||= Boolean(result.done);
      if (hasAction("stop")) await waitForTarget(result.target_id, target);
      else if (pendingTarget === target) selection = { box: result.box, stamp };
    } finally {
      if (pendingTarget === target) pendingTarget = null;
    }
  });
}

getElement("accept").onclick = () =>
  runAction(async () => {
    isDone = (await postAction("accept", selection)).done;
  });
getElement("stop").onclick = () => {
  pendingTarget = null;
  runAction(() => postAction("stop"));
};
getElement("zoom").onclick = () => {
  viewport.zoom = 1;
  renderPage();
};
new ResizeObserver(renderPage).observe(canvas);
pollFrames();
pollFollower(
  () => hasAction("release"),
  () => (frame?.estimate?.box && ["tracking", "uncertain"].includes(getState()) ? status.estimate.target_id : 0),
);
