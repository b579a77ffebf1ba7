// The versions screen: comparison and promotion.

const MAX_COMPARED_VERSIONS = 20;
const SWITCH_TIMEOUT_SECONDS = 15;

function renderVersionsScreen() {
  const actionStatus = createActionStatus();
  const body = createPanel(async () => {
    const [{ serving }, { versions, held }] = await Promise.all([fetchStatus(), callApi("dashboard/overview")]);
    if (!versions.length) return renderFirstSteps();
    const reports = await Promise.all(versions.map((version, index) =>
      (index < MAX_COMPARED_VERSIONS || version.id === serving?.version ? fetchReport(version.id) : null)));
    const promoteVersion = async (entry) => {
      if (!await showConfirmDialog(`Promote ${entry.id}?`, listConsequences(entry, held), "Promote")) return;
      await actionStatus.runAction(() => promoteAndWait(entry.id));
      body.reloadContent();
    };
    const rows = versions.map((entry, index) => [
      [renderLink(entry.id, "report", { version: entry.id }), renderNote("trained ", renderTime(entry.created_at))],
      renderVersionState(entry, serving),
      ...(reports[index] ? renderVersionCells(reports[index]) : ["", "", ""]),
      [renderVerdictTag(entry.verdict), renderDetails("Why", renderNote(entry.reason))],
      !entry.current && entry.verdict !== "broken" && renderButton("Promote", () => promoteVersion(entry)),
    ]);
    return [
      held && createElement("p", { class: "warning" },
        "On hold since a rollback: scheduled runs promote nothing. Promoting any version lifts the hold."),
      renderCard("Newest first",
        renderNote("Each version was tested on the end of its own data, so its lead over the best simple rule compares "
          + "better than its score. The gate tests it against the current version on the same requests."),
        renderTable(["Version", "State", "Score (NDCG@10)", "Lead over simple rules", "Data", "Gate", ""], rows)),
    ];
  });
  return [renderHeading("Versions", "Each training makes a version. One of them serves."), actionStatus, body];
}

function renderVersionCells(report) {
  const mainSlice = listSlices(report).find((slice) => report.model in slice.models);
  const scenario = report.jobs?.[mainSlice?.key];
  const { users, items, events } = report.data;
  return [
    [
      createElement("strong", {}, mainSlice ? formatScore(mainSlice.models[report.model]["ndcg@10"]) : "none"),
      renderNote(getModelName(report.model), mainSlice && `, for ${mainSlice.name.toLowerCase()}`),
    ],
    scenario ? [renderLift(scenario.lift), renderNote(`over ${getModelName(scenario.specialist)}`)] : "not recorded",
    [formatQuantity(sumValues(Object.values(events)), "event"),
      renderNote(`${formatQuantity(users, "user")}, ${formatQuantity(items, "item")}`)],
  ];
}

const listConsequences = (entry, held) => [
  "Every list will come from it.",
  entry.verdict === "worse" && `The gate found it worse. ${entry.reason}`,
  entry.rolled_back && "Someone rolled back from this version.",
  held && "This lifts the hold of the rollback: scheduled runs will promote versions again.",
];

async function promoteAndWait(id) {
  await callApi(`versions/${encodePathSegment(id)}/promote`, "POST");
  for (let elapsedSeconds = 0; elapsedSeconds < SWITCH_TIMEOUT_SECONDS; elapsedSeconds += 0.25) {
    if ((await fetchStatus()).serving?.version === id) return `Version ${id} now serves.`;
    await new Promise((resolve) => setTimeout(resolve, 250));
  }
  return `Version ${id} is now current. It will serve once it has loaded.`;
}
