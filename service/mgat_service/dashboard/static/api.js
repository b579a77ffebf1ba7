// The API client and API key handling.

const REQUEST_TIMEOUT_SECONDS = 120;
const getStoredKey = () => sessionStorage.getItem("key");
const encodePathSegment = encodeURIComponent;

class AuthError extends Error {}

// Encodes `key` as UTF-8 bytes without control characters, as HTTP headers require.
const encodeHeaderValue = (key) => String.fromCharCode(...new TextEncoder().encode(key.replace(/\p{Cc}/gu, "")));

function formatValidationError({ loc, msg }) {
  const fieldPath = loc.slice(1).map((part) => (Number.isInteger(part) ? part + 1 : part)).join(" › ");
  return fieldPath ? `${fieldPath}: ${msg}` : msg;
}

async function sendRequest(path, { method = "GET", body, key }) {
  const headers = { "X-API-Key": encodeHeaderValue(key ?? ""), "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_SECONDS * 1000);
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" })
    .catch(() => {
      throw new Error(signal.aborted ? "The service did not answer in time." : "The service cannot be reached.");
    });
  const responseBody = await response.json().catch(() => null);
  if (response.ok && responseBody !== null) return responseBody;
  const detail = responseBody?.detail
    ?? `The answer (HTTP ${response.status}) did not come from mgat. The service, or a proxy before it, may be down.`;
  const message = Array.isArray(detail) ? detail.map(formatValidationError).join(" ") : detail;
  throw Object.assign([401, 403].includes(response.status) ? new AuthError(message) : new Error(message), {
    status: response.status,
  });
}

async function callApi(path, method, body) {
  const key = getStoredKey();
  try {
    return await sendRequest(path, { method, body, key });
  } catch (error) {
    if (!(error instanceof AuthError)) throw error;
    if (key !== getStoredKey()) return callApi(path, method, body);
    const isKeyRejected = key !== null && error.status === 401;
    if (isKeyRejected) storeKey(null);
    showSignInForm(isKeyRejected ? "That key was not accepted." : error.status === 403 ? error.message : null);
    throw new AuthError(error.status === 403 ? error.message : "This needs a key. Enter one above.");
  }
}

function storeKey(key) {
  if (key === null) sessionStorage.removeItem("key");
  else sessionStorage.setItem("key", key);
  updateSessionButton();
}

function updateSessionButton() {
  const signOut = () => {
    storeKey(null);
    dispatchEvent(new Event("signedout"));
  };
  setChildren(document.getElementById("session"),
    getStoredKey() === null ? renderButton("Sign in", () => showSignInForm(null)) : renderButton("Sign out", signOut));
}

async function signIn(key) {
  try {
    await sendRequest("dashboard/key", { key });
  } catch (error) {
    showSignInForm(error.status === 401 ? "That key was not accepted." : error.message);
    return;
  }
  storeKey(key);
  setChildren(document.getElementById("access"));
  for (const panel of document.querySelectorAll(".unauthorized")) panel.dispatchEvent(new Event("signedin"));
}

// The page has a single sign-in form. Repeated calls preserve its input.
function showSignInForm(errorMessage) {
  const container = document.getElementById("access");
  if (!container.firstChild) {
    const keyInput = createElement("input", { type: "password", autocomplete: "off", required: true });
    setChildren(container, renderCard("Sign in",
      renderNote(renderInlineCode("Use the link that `mgat serve` prints, or enter the admin key: `MGAT_ADMIN_KEY`, "
        + "or else the file `admin.key` in the service's home. "
        + "The API key can look at lists, but change nothing here.")),
      renderForm(() => signIn(keyInput.value.trim()),
        renderRow(renderField("Key", keyInput), createElement("button", { class: "primary" }, "Use key"))),
      createElement("div", { class: "problem" })));
    container.scrollIntoView({ block: "nearest" });
  }
  if (errorMessage) {
    setChildren(container.querySelector(".problem"), createElement("p", { role: "alert" }, errorMessage));
  }
}
