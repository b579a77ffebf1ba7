// The fault banner above every screen, and the instructions shown while no version is served.

async function fetchStatus() {
  const status = await callApi("dashboard/status");
  showFaults(status.faults);
  return status;
}

function showFaults(faults) {
  const container = document.getElementById("health");
  if (container.textContent === faults.join("")) return;
  setChildren(container, faults.map((text) => createElement("p", { role: "alert" }, text)));
}

// Ignores authentication errors: the screens show the sign-in form.
const checkHealth = () =>
  sendRequest("dashboard/status", { key: getStoredKey() }).then(
    (status) => showFaults(status.faults),
    (error) => showFaults(error instanceof AuthError ? [] : [error.message]));

function renderFirstSteps() {
  const renderStep = (text, command) => createElement("li", {}, text, createElement("pre", {}, command));
  return renderCard("First steps",
    renderNote("No version is being served yet. Run these where the service runs, and then reload this page."),
    createElement("ol", {},
      renderStep("Import your events or orders, and your catalogue if you have one.",
        "mgat import events.csv --items items.csv"),
      renderStep("Train a version. The service loads it automatically.", "mgat train"),
      renderStep("Ask for a list.", `curl '${location.origin}${location.pathname}lists/for-you?user=42'`)),
    renderNote(renderInlineCode("To look around first, `mgat demo` serves a synthetic shop. "
      + "A version that was trained but not promoted is under "), renderLink("Versions", "versions"), "."));
}

// Calls `renderContent` with the serving status, or shows the first steps if no version is served.
const createServingPanel = (renderContent) =>
  createPanel(async () => {
    const { serving } = await fetchStatus();
    return serving ? renderContent(serving) : renderFirstSteps();
  });

// The current version differs from the served version if it failed to load.
function renderVersionState(entry, serving) {
  if (entry.id === serving?.version) return renderTag("serving", "success");
  if (entry.current) return renderTag("current, but not loaded", "danger");
  if (entry.rolled_back) return renderTag("rolled back");
  return renderTag(entry.promoted_at ? "served before" : "never promoted");
}
