// The revenue screen: clicks, orders and revenue attributed to lists.

const PERIODS = [["30", "The last 30 days"], ["7", "The last 7 days"], ["90", "The last 90 days"], ["all", "All time"]];
const MEASURE_FORMATTERS =
  toMap({ revenue: formatMoney, orders: formatCount, clicks: formatCount, lists: formatCount });
const MAX_POSITIONS = 20;
const MAX_SUMMARY_PLACEMENTS = 8;
const DAY_MILLISECONDS = 86_400_000;

function renderRevenueScreen() {
  const renderContent = (serving) => {
    const urlParams = getUrlParams();
    const handleChange = () => {
      pushUrlParams({ placement: placement.value, days: days.value, measure: measure.value });
      body.reloadContent();
    };
    const placementOptions = toOptions(includeValue(Object.keys(serving.placements), urlParams.get("placement")));
    const placement = renderSelect([["", "All"], ...placementOptions], urlParams.get("placement"),
      { change: handleChange });
    const days = renderSelect(PERIODS, urlParams.get("days"), { change: handleChange });
    const measure = renderSelect(toOptions([...MEASURE_FORMATTERS.keys()], capitalizeText), urlParams.get("measure"),
      { change: handleChange });
    const body = createPanel(async () => {
      const query = { placement: placement.value, days: days.value !== "all" && days.value };
      return renderStatsView(await callApi(buildUrl("stats", query)), measure.value);
    });
    return [renderRow(renderField("Placement", placement), renderField("Period", days), renderField("Chart", measure)),
      body];
  };
  return [renderHeading("Revenue", "What did shoppers click and order from the lists?"),
    createServingPanel(renderContent)];
}

const renderEmptyStats = () =>
  createElement("p", {},
    renderInlineCode("No list was served in this period. Ask for lists at `GET /lists/{placement}`, and send "
      + "each one's `list_id` back with the click that it led to."));

function renderStatsView(stats, measure) {
  const warnings = [
    !stats.caught_up && "Some served lists or stored events are still to be counted.",
    stats.dropped_lists && `${formatCount(stats.dropped_lists)} served lists could not be logged, and are not counted.`,
  ].filter(Boolean).map((text) => createElement("p", { class: "warning" }, text));
  if (!stats.lists) return [...warnings, renderCard("Nothing yet", renderEmptyStats())];
  const days = fillMissingDays(stats.days);
  const positions = stats.positions.slice(0, MAX_POSITIONS);
  const reasons = stats.reasons.toSorted((left, right) => right.shown - left.shown)
    .map((entry) => [formatReason(entry.reason), formatCount(entry.shown), formatPercent(entry.click_rate)]);
  return [
    ...warnings,
    renderCard("Credited to lists",
      renderStats([...MEASURE_FORMATTERS].map(([name, formatValue]) =>
        [capitalizeText(name), formatValue(stats[name])])),
      createElement("h3", {}, `${capitalizeText(measure)}, by the day of the list (UTC)`),
      renderColumnChart(`${capitalizeText(measure)} by day`, days.map((entry) => entry.day),
        days.map((entry) => entry[measure] ?? 0), MEASURE_FORMATTERS.get(measure)),
      renderNote("An order counts where the shopper clicked its item in a list. They might have bought it anyway: ",
        renderLink("an experiment", "experiments"), " shows what the lists add.")),
    renderCard("By placement", renderPlacementStats(stats.placements)),
    renderColumns(
      renderCard("Click rate by position",
        renderColumnChart("Click rate by position", positions.map((entry) => entry.position),
          positions.map((entry) => entry.click_rate), formatPercent)),
      renderCard("Click rate by reason", renderTable(["Why it was listed", "Shown", "Clicked"], reasons))),
  ];
}

// Inserts an empty entry for each day missing from `days`.
function fillMissingDays(days) {
  const statsByDay = new Map(days.map((entry) => [entry.day, entry]));
  const [first, last] = [days[0], days.at(-1)].map((entry) => Date.parse(entry.day));
  return Array.from({ length: (last - first) / DAY_MILLISECONDS + 1 },
    (_, index) => formatTimestamp(first + index * DAY_MILLISECONDS).slice(0, 10))
    .map((day) => statsByDay.get(day) ?? { day });
}

function renderPlacementStats(placements, maxRows = Infinity) {
  const rows = Object.entries(placements)
    .sort(([, left], [, right]) => right.revenue - left.revenue)
    .slice(0, maxRows)
    .map(([placement, totals]) => [
      renderLink(placement, "revenue", { placement }),
      ...[...MEASURE_FORMATTERS].map(([name, formatValue]) => formatValue(totals[name])),
    ]);
  return renderTable(["Placement", ...[...MEASURE_FORMATTERS.keys()].map(capitalizeText)], rows);
}

async function renderRevenueSummary() {
  const stats = await callApi("stats?days=30");
  if (!stats.lists) return renderEmptyStats();
  return [
    renderStats([["Credited in the last 30 days", formatMoney(stats.revenue)], ["Orders", formatCount(stats.orders)]]),
    renderPlacementStats(stats.placements, MAX_SUMMARY_PLACEMENTS),
  ];
}
