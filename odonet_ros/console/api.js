// The console's HTTP interface.

const ACTION_TIMEOUT_MS = 20000;
const QUERY_TIMEOUT_MS = 5000;

export class RejectionError extends Error {}

export async function sendRequest(path, timeoutMs = QUERY_TIMEOUT_MS, options = {}) {
  const response = await fetch(path, {
    ...options,
    headers: { Authorization: `Bearer ${encodeURIComponent(location.hash.slice(1))}` },
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (!response.ok) throw new RejectionError((await response.json()).error);
  return response;
}

export async function postAction(action, body = {}) {
  const response = await sendRequest(action, ACTION_TIMEOUT_MS, { method: "POST", body: JSON.stringify(body) });
  return response.json();
}

export const describeError = (error) =>
  error instanceof RejectionError ? `Rejected: ${error.message}.` : "No connection to the console.";
