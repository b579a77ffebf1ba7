// Containers with their own loading and error state.

// `loadContent` returns the content. During a reload and after an error, the previous content stays, dimmed,
// unless `clearFirst` is set. Results of superseded loads are discarded. `isLazy` skips the initial load.
function createPanel(loadContent, { isLazy = false } = {}) {
  const [statusNode, content] = [createElement("div"), createElement("div", { class: "content" })];
  const node = createElement("div", { class: "panel", signedin: () => node.reloadContent() }, statusNode, content);
  let latestLoadId = 0;

  node.clearContent = () => {
    latestLoadId += 1;
    node.className = "panel";
    setChildren(statusNode);
    setChildren(content);
  };

  node.reloadContent = async ({ clearFirst = false } = {}) => {
    if (clearFirst) node.clearContent();
    const loadId = ++latestLoadId;
    node.className = "panel stale";
    setChildren(statusNode, createElement("p", { role: "status", class: "loading" }, "Loading…"));
    try {
      const loadedContent = await loadContent();
      if (loadId !== latestLoadId) return;
      node.className = "panel";
      setChildren(statusNode);
      setChildren(content, loadedContent);
    } catch (error) {
      if (loadId !== latestLoadId) return;
      node.classList.toggle("unauthorized", error instanceof AuthError);
      const isRetryable = !(error.status < 500 || error instanceof AuthError);
      setChildren(statusNode, createElement("p", { role: "alert" }, renderInlineCode(error.message),
        isRetryable && renderButton("Try again", node.reloadContent)));
    }
  };

  if (!isLazy) node.reloadContent();
  return node;
}

// Shows the result of a write. `runAction` ignores calls while an action is in progress.
function createActionStatus() {
  const node = createElement("div");
  node.runAction = async (performAction) => {
    if (node.querySelector(".loading")) return;
    setChildren(node, createElement("p", { role: "status", class: "loading" }, "Working…"));
    try {
      const message = await performAction();
      setChildren(node, message && createElement("p", { role: "status", class: "success-message" }, message));
    } catch (error) {
      setChildren(node, createElement("p", { role: "alert" }, renderInlineCode(error.message)));
    }
    node.scrollIntoView({ block: "nearest" });
  };
  return node;
}
