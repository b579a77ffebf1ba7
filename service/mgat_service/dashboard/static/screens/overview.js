// The overview screen: warnings, the served version, event volume, revenue and running experiments.

function renderOverviewScreen() {
  const renderContent = (serving) => {
    let pendingRequest = null;
    const fetchOverview = () =>
      (pendingRequest ??= callApi("dashboard/overview").finally(() => { pendingRequest = null; }));
    return [
      createPanel(async () => renderWarnings(await fetchOverview())),
      renderColumns(
        renderCard("Serving", renderServingStats(serving), createPanel(() => renderServingVersion(serving))),
        renderCard("Events arriving", createPanel(async () => renderArrivals(await fetchOverview())))),
      renderColumns(
        renderCard("Revenue per placement", createPanel(renderRevenueSummary)),
        renderCard("Running experiments", createPanel(renderRunningExperiments))),
    ];
  };
  return [renderHeading("Overview", "Is it working, and is it earning?"), createServingPanel(renderContent)];
}

function renderWarnings({ warnings }) {
  if (warnings.length) return warnings.map((text) => createElement("p", { class: "warning" }, renderInlineCode(text)));
  return createElement("p", { class: "success-message healthy" },
    "The service is up, and nothing needs your attention.");
}

const renderServingStats = (serving) =>
  renderStats([
    ["Model", getModelName(serving.model)],
    ["Predicts", `${capitalizeText(getEventName(serving.target))}s`],
    ["Trained", renderTime(serving.created_at)],
  ]);

async function renderServingVersion({ version }) {
  const [versions, report] = await Promise.all([callApi("versions"), fetchReport(version)]);
  const entry = versions.find((candidate) => candidate.id === version);
  return [
    createElement("p", {}, renderInlineCode(getConclusion(report)[0])),
    renderNote("Version ", renderLink(version, "report", { version }),
      entry.current ? `, since ${formatTimestamp(entry.promoted_at)}. ` : ", in place of the current one. ",
      renderLink("All versions", "versions")),
  ];
}

function renderArrivals({ arrivals: { start, step, counts, behaviors, latest }, last_import: importedAt }) {
  const lastImport = importedAt !== null && ["The last import was ", renderTime(importedAt), "."];
  if (latest === null) {
    return [
      createElement("p", {},
        renderInlineCode("No event has been posted yet. Send views, carts and purchases to `POST /events`, and "
          + "each user's next list follows them.")),
      renderNote(lastImport),
    ];
  }
  const minutes = Math.ceil((counts.length * step) / 60_000);
  const periodLabel = minutes < 120 ? formatQuantity(minutes, "minute") : `${Math.round(minutes / 60)} hours`;
  const timeLabels = counts.map((_, index) => formatTimestamp(start + index * step).slice(11, 16));
  const behaviorLabels = Object.entries(behaviors).map(([name, eventCount]) =>
    formatQuantity(eventCount, getEventName(name)));
  return [
    renderStats([[`In the last ${periodLabel}`, formatCount(sumValues(counts))], ["Latest", renderTime(latest)]]),
    renderColumnChart("Events over time", timeLabels, counts),
    renderNote(behaviorLabels.length > 0 && `${behaviorLabels.join(", ")}. `, "Times are UTC. ", lastImport),
  ];
}
