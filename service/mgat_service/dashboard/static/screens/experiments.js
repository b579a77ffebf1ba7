// The experiments screen: starting, inspecting and stopping experiments.

const LIFT_LABELS = toMap({ revenue: "Revenue per user", conversion: "Conversion" });

function renderExperimentsScreen() {
  const name = getUrlParams().get("name");
  if (name !== null) return renderExperimentScreen(name);
  const renderContent = (serving) => [
    renderCard("All experiments", createPanel(async () => renderExperimentList(await callApi("experiments")))),
    renderCard("Start an experiment", createPanel(async () => {
      const [versions, placements] = await Promise.all([callApi("versions"), callApi("placements")]);
      return renderExperimentForm(serving, versions, toMap(placements));
    })),
  ];
  return [renderHeading("Experiments", "Split a placement's users, and see which arm orders more."),
    createServingPanel(renderContent)];
}

const countUsers = (result) => sumValues(Object.values(result.arms).map((arm) => arm.users));
const hasWarning = ({ verdict, excluded_requests: excluded }) =>
  ["invalid", "unequal arms"].includes(verdict) || Object.keys(excluded).length > 0;
const renderStatusTag = ({ status }) => renderTag(status, status === "running" ? "success" : "");

function renderExperimentList(results, emptyMessage = "No experiment has been started.") {
  if (!results.length) return createElement("p", {}, emptyMessage);
  return results.map((result) => createElement("div", { class: "summary" },
    createElement("strong", {}, renderLink(result.name, "experiments", { name: result.name })), " ",
    renderStatusTag(result),
    renderNote(`On “${result.placement}”, started `, renderTime(result.started_at),
      `, with ${formatQuantity(countUsers(result), "user")}.`),
    createElement("p", { class: hasWarning(result) && "warning" }, renderInlineCode(result.conclusion))));
}

async function renderRunningExperiments() {
  const running = (await callApi("experiments")).filter((result) => result.status === "running");
  return renderExperimentList(running,
    ["None is running. ", renderLink("Start one", "experiments"), " to see what lists add."]);
}

function renderExperimentScreen(name) {
  const path = `experiments/${encodePathSegment(name)}`;
  const actionStatus = createActionStatus();
  const stopExperiment = async (result, winner) => {
    const consequences = [
      renderInlineCode(result.conclusion),
      result.status === "running" && "The experiment ends for good, and its result stays as it is now.",
      winner ? `Every user will get what “${winner}” gets.` : "Every user will get the placement as it is.",
      result.arms[winner]?.changes.version && "Its version becomes the current one, for every placement.",
    ];
    const question = winner ? `Make “${winner}” the placement?` : `End “${name}”?`;
    if (!await showConfirmDialog(question, consequences, "Confirm")) return;
    await actionStatus.runAction(async () => {
      await callApi(`${path}/stop`, "POST", { winner });
      body.reloadContent();
    });
  };
  const deleteExperiment = async () => {
    if (!await showConfirmDialog(`Delete “${name}”?`, ["Its result is lost."], "Delete")) return;
    await actionStatus.runAction(async () => {
      await callApi(path, "DELETE");
      if (actionStatus.isConnected) location.assign("#experiments");
    });
  };
  const body = createPanel(async () => renderResult(await callApi(path), stopExperiment, deleteExperiment));
  return [createElement("h1", {}, `Experiment “${name}”`), actionStatus, body];
}

function renderResult(result, stopExperiment, deleteExperiment) {
  const { status, winner, arms, lift } = result;
  const rows = Object.entries(arms).map(([name, { changes, users, buyers, revenue }]) => [
    [createElement("strong", {}, name), name === winner && [" ", renderTag("made the placement", "success")],
      renderNote(formatArm(changes))],
    formatCount(users),
    `${formatCount(buyers)}${users ? ` (${formatPercent(buyers / users)})` : ""}`,
    formatMoney(revenue),
    users ? formatMoney(revenue / users) : "",
    changes !== null && !winner && renderButton("Make it the placement", () => stopExperiment(result, name)),
  ]);
  const lifts = Object.entries(lift)
    .flatMap(([arm, measures]) => [...LIFT_LABELS].map(([measure, label]) => ({ arm, label, ...measures[measure] })))
    .filter((entry) => entry.value !== null);
  const bars = lifts.map((entry) =>
    ({ ...entry, name: [entry.label, entry.arm], muted: entry.low <= 0 && entry.high >= 0 }));
  return [
    renderNote(renderStatusTag(result), ` On “${result.placement}”, from ${formatTimestamp(result.started_at)}`,
      result.stopped_at && ` to ${formatTimestamp(result.stopped_at)}`, "."),
    renderCard("Conclusion",
      createElement("p", { class: hasWarning(result) ? "warning" : "lead" }, renderInlineCode(result.conclusion)),
      renderRow(status === "running"
        ? renderButton("End the experiment", () => stopExperiment(result))
        : renderButton("Delete", deleteExperiment))),
    renderCard("Arms",
      renderNote("All of a user's orders count, from when they first met the experiment."),
      renderTable(["Arm", "Users", "Buyers", "Revenue", "Per user", ""], rows)),
    lifts.length > 0 && renderCard(`Lift over “${Object.keys(arms)[0]}”`,
      renderNote("Lines are 95% intervals, which hold however often you look. The lift in revenue allows for earlier "
        + "spending and caps huge orders, so it differs from the plain figures above."),
      renderBarChart("Lift", bars, formatSignedPercent),
      renderTable(["Arm", "Measure", "Lift"], lifts.map((entry) => [entry.arm, entry.label, renderLift(entry)]))),
  ];
}
