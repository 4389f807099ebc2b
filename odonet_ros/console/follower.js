// The follower's panel. A control that can move the vehicle needs a confirmation; Release does not.

import { RejectionError, describeError, postAction, sendRequest } from "./api.js";
import { createElement, getElement, setText, sleep, waitForVisibilityChange } from "./dom.js";

const POLL_INTERVAL_MS = 250;
const STATUS_TIMEOUT_MS = 1500;
const CONFIRMATION_TIMEOUT_MS = 8000;
const MIN_CONFIRMATION_DELAY_MS = 400; // a double tap must not confirm
const STATE_LABELS = { disabled: "Disabled", ready: "Ready", active: "Active", released: "Released" };

const form = getElement("settings");
const edits = new Map(); // by parameter name, the values that are entered but not applied
let status = null; // the latest response, which is kept while the connection is down
let receivedMs = -Infinity;
let confirmation = null;
let isSending = false;
let getTargetId = () => 0;

const getState = () => (performance.now() - receivedMs < STATUS_TIMEOUT_MS ? status.state : null);
const getContext = (action) => [getState(), status.changed_s, action === "enable" && getTargetId()].join();
const formatValue = (field, value) => (value === 0 && field.zero_label) || `${value} ${field.unit}`.trim();

/** `getVisibleTargetId` returns the id of the target that the page shows, or 0. */
export async function pollFollower(isAvailable, getVisibleTargetId) {
  getTargetId = getVisibleTargetId;
  setInterval(renderPanel, POLL_INTERVAL_MS); // also while a request has stalled
  for (;;) {
    if (document.hidden) await waitForVisibilityChange();
    if (isAvailable()) await fetchStatus().catch(() => {}); // the status expires
    await sleep(POLL_INTERVAL_MS);
  }
}

async function fetchStatus() {
  const previousEvents = JSON.stringify(status?.events);
  status = await (await sendRequest("follower")).json();
  receivedMs = performance.now();
  if (JSON.stringify(status.events) !== previousEvents) renderEvents();
  renderPanel();
}

// Rendering

function renderPanel() {
  if (!status) return;
  const state = getState();
  const isExpired = confirmation && performance.now() - confirmation.startMs > CONFIRMATION_TIMEOUT_MS;
  if (confirmation && (isExpired || confirmation.context !== getContext(confirmation.action))) {
    closeConfirmation(isExpired ? "Not confirmed in time." : "Cancelled, because the follower or the target changed.");
  }
  if (state) getElement("follower").hidden = false; // it stays if the follower stops responding
  getElement("follower").dataset.state = state ?? "unresponsive";
  setText("follower-state", STATE_LABELS[state] ?? "No response");
  setText("range", state && status.range_m != null ? `${status.range_m.toFixed(1)} m` : "");
  setText("reason", state ? status.reason : "The follower's state is unknown. Take over with the RC transmitter.");
  setText("follower-warning", state ? status.warning : "");
  const isIdle = !isSending && !confirmation;
  const canEnable = ["disabled", "released"].includes(state) && getTargetId() && status.values.mode;
  setText("enable", state === "released" ? "Resume" : "Enable").disabled = !(isIdle && canEnable);
  getElement("enable").title = getTargetId() ? "" : "Select a target first";
  getElement("confirmation").hidden = !confirmation;
  for (const field of status.fields) {
    const input = form.elements[field.name] ?? createInput(field);
    const value = status.values[field.name];
    input.disabled = !state || !isIdle || value === undefined;
    input.classList.toggle("edited", edits.has(field.name));
    if (!edits.has(field.name) && input.value !== String(value ?? "")) input.value = value ?? "";
  }
  getElement("apply").disabled = !state || !isIdle || !edits.size;
  getElement("discard").disabled = !isIdle || !edits.size;
}

function createInput({ name, label, unit, zero_label: zeroLabel, description, enum: choices, minimum, maximum }) {
  const properties = { name, title: description, required: true };
  const input = choices
    ? createElement("select", properties, ...choices.map((choice) => new Option(choice)))
    : createElement("input", { ...properties, type: "number", step: "any", min: minimum, max: maximum });
  const note = zeroLabel && createElement("small", {}, `0: ${zeroLabel}`);
  getElement("fields").append(createElement("label", {}, unit ? `${label}, ${unit}` : label, input, note));
  return input;
}

function renderEvents() {
  const createItem = ({ stamp, text, is_warning: isWarning }) => {
    const time = createElement("time", {}, new Date(stamp * 1000).toLocaleTimeString("en-GB"));
    return createElement("li", { className: isWarning ? "warning" : "" }, time, createElement("span", {}, text));
  };
  getElement("events").replaceChildren(...status.events.map(createItem).reverse());
}

// Controls

function requestConfirmation(action, text, values) {
  confirmation = { action, values, startMs: performance.now(), context: getContext(action) };
  setText("question", text);
  setText("control-error", "");
  renderPanel();
}

function closeConfirmation(message = "") {
  confirmation = null;
  setText("control-error", message);
}

/** Return whether the control succeeded. It is never retried: it could arrive in another situation. */
async function sendControl(action, body) {
  try {
    await postAction(action, body);
    return true;
  } catch (error) {
    const advice = error instanceof RejectionError ? "" : " The control may or may not have arrived.";
    setText("control-error", describeError(error) + advice);
    return false;
  }
}

getElement("enable").onclick = () => {
  const fields = status.fields.filter((field) => field.is_summary && field.name in status.values);
  const settings = fields.map((field) => `${field.label} ${formatValue(field, status.values[field.name])}`);
  requestConfirmation("enable", `The vehicle may move at once. ${settings.join(" · ")}`);
};

getElement("release").onclick = () => {
  closeConfirmation();
  sendControl("release");
  renderPanel();
};

getElement("confirm").onclick = async () => {
  renderPanel(); // closes a confirmation that is out of date
  if (!confirmation || performance.now() - confirmation.startMs < MIN_CONFIRMATION_DELAY_MS) return;
  const { action, values } = confirmation;
  closeConfirmation();
  isSending = true;
  renderPanel();
  const isAccepted = await sendControl(action, { seen_s: status.time_s, target_id: getTargetId(), values });
  await fetchStatus().catch(() => {});
  if (isAccepted && values) edits.clear();
  isSending = false;
  renderPanel();
};

getElement("cancel").onclick = () => {
  closeConfirmation();
  renderPanel();
};

getElement("discard").onclick = () => {
  edits.clear();
  closeConfirmation();
  renderPanel();
};

form.oninput = ({ target: input }) => {
  edits.set(input.name, input.type === "number" ? input.valueAsNumber : input.value);
  renderPanel();
};

form.onsubmit = (event) => {
  event.preventDefault();
  const describeEdit = (field) =>
    `${field.label} ${formatValue(field, status.values[field.name])} → ${formatValue(field, edits.get(field.name))}`;
  const changes = status.fields.filter((field) => edits.has(field.name)).map(describeEdit);
  requestConfirmation("configure", changes.join(" · "), Object.fromEntries(edits));
};
