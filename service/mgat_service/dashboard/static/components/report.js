// A version's report, for the dashboard and for `mgat report --html`.

const METRICS = toMap({
  ndcg: ["Ranking quality", (k) =>
    `1 if the items that a user went on to choose lead the list, and 0 if none is in the first ${k}.`],
  hr: ["Hit rate", (k) => `the share of lists with an item that the user went on to choose among the first ${k}.`],
  recall: ["Recall", (k) => `the share of the items that a user went on to choose which are among the first ${k}.`],
});
const METRIC_KEYS = [...METRICS.keys()].flatMap((name) => [10, 50, 100].map((k) => `${name}@${k}`));
const getMetricName = (key) => `${METRICS.get(key.split("@")[0])[0]} (${key.toUpperCase()})`;
const getMetricDescription = (key) => METRICS.get(key.split("@")[0])[1](key.split("@")[1]);
const formatScore = (value) => value.toFixed(3);

const getSliceLabels = (eventName) => toMap({
  live: [`The next ${eventName}`, `Asked up to a day before each ${eventName}, knowing the user's events until then.`],
  all: [`All later ${eventName}s`, `Each user is asked once, for all their ${eventName}s in the test.`],
  discovery: ["Items new to the user", `Only ${eventName}s of items that the user had never touched.`],
  cart: ["The rest of a cart", "Given a few lines of an order, find the others."],
  together: ["Bought together", "Given one item, find what is in the same order."],
  similar: ["Similar items", "Given one item, find the one that was turned to next."],
  new: ["Items without events", "Order the items that had no events yet."],
  seen_before: ["Items seen before", `Only ${eventName}s of items that the user had touched.`],
  short_history: ["Users with little history", "Those with up to the median number of events."],
  long_history: ["Users with much history", "Those with more than the median number of events."],
});

// Returns the evaluation slices of `report` that have requests, the main slice first.
function listSlices(report) {
  const slicesByKey = { all: report, ...report.slices };
  return [...getSliceLabels(getEventName(report.target))]
    .filter(([key]) => slicesByKey[key]?.requests)
    .map(([key, [name, description]]) => ({ key, name, description, ...slicesByKey[key] }));
}

// Derives a conclusion from the metrics if `report` has none, as in reports of release 0.1.
function getConclusion(report) {
  if (report.conclusion) return report.conclusion;
  const [mainSlice] = listSlices(report);
  if (!mainSlice) {
    return [`The log is too thin to hold out any ${getEventName(report.target)}, so there are no figures.`];
  }
  const getNdcg = (model) => mainSlice.models[model]["ndcg@10"];
  const [baseline] = ["history", "popular", "knn", "als"].filter((model) => model in mainSlice.models)
    .sort((left, right) => getNdcg(right) - getNdcg(left));
  const prefix = `For ${mainSlice.name.toLowerCase()}`;
  const baselineLabel = `the best simple rule (${getModelName(baseline)})`;
  if (baseline === report.model) return [`${prefix}, nothing did better than ${baselineLabel}, so that serves.`];
  if (!baseline || !getNdcg(baseline)) return [`${prefix}, no simple rule had a hit to compare with.`];
  const lift = getNdcg(report.model) / getNdcg(baseline) - 1;
  const [modelInterval, baselineInterval] = [report.model, baseline].map((model) =>
    mainSlice.models[model].intervals["ndcg@10"]);
  const areDisjoint = modelInterval[0] > baselineInterval[1] || modelInterval[1] < baselineInterval[0];
  return [
    `${prefix}, \`${report.model}\` ranks ${Math.round(Math.abs(lift) * 100)}% ${lift < 0 ? "worse" : "better"} `
      + `than ${baselineLabel}, by NDCG@10.`,
    `Their 95% intervals ${areDisjoint ? "lie apart, so that is beyond noise" : "overlap, so that may be noise"}.`,
  ];
}

// `urlParams` holds the selected `table` and `metric`. `onSelect` is called when either changes.
function renderReport(report, urlParams, onSelect) {
  const [firstSentence, ...otherSentences] = getConclusion(report);
  const slices = listSlices(report);
  return [
    renderCard("Conclusion",
      createElement("p", { class: "lead" }, renderInlineCode(firstSentence)),
      otherSentences.map((text) => createElement("p", {}, renderInlineCode(text))),
      renderNote("These figures replay the past. Only an experiment shows what the lists add to revenue.")),
    Object.keys(report.jobs ?? {}).length > 0 && renderScenariosCard(report.jobs),
    slices.length > 0 && renderModelsCard(report.model, slices, urlParams, onSelect),
    renderDataCard(report),
    renderTrainingCard(report.training),
  ];
}

function renderScenariosCard(scenarios) {
  const rows = Object.values(scenarios).map((scenario) => [
    createElement("strong", {}, capitalizeText(scenario.asks)),
    renderLift(scenario.lift),
    createElement("span", { title: getModelDescription(scenario.specialist) }, getModelName(scenario.specialist)),
    `${formatScore(scenario["ndcg@10"])} against ${formatScore(scenario["specialist_ndcg@10"])}`,
    formatCount(scenario.requests),
  ]);
  return renderCard("Each job, against its best simple rule",
    renderNote(`${getMetricName("ndcg@10")}: ${getMetricDescription("ndcg@10")}`, createElement("br"),
      "A lead is coloured where its 95% interval, in brackets, leaves out zero. Otherwise it may be noise."),
    renderTable(["Job", "Lead", "Best simple rule", "Ranking quality (NDCG@10)", "Test requests"], rows));
}

function renderModelsCard(servedModel, slices, urlParams, onSelect) {
  const handleChange = () => {
    onSelect({ table: scenarioSelect.value, metric: metricSelect.value });
    updateComparison();
  };
  const scenarioSelect = renderSelect(slices.map((slice) => [slice.key, slice.name]), urlParams.get("table"),
    { change: handleChange });
  const metricSelect = renderSelect(toOptions(METRIC_KEYS, getMetricName), urlParams.get("metric"),
    { change: handleChange });
  const container = createElement("div");
  const updateComparison = () => setChildren(container,
    renderComparison(servedModel, slices.find((slice) => slice.key === scenarioSelect.value), metricSelect.value));
  updateComparison();
  return renderCard("Every model", renderRow(renderField("Job", scenarioSelect), renderField("Metric", metricSelect)),
    container);
}

function renderComparison(servedModel, { description, requests, models }, metric) {
  const rankedModels = Object.entries(models).sort(([, left], [, right]) => right[metric] - left[metric]);
  const defaultModel = servedModel in models ? servedModel : "ranker";
  const bars = rankedModels.map(([model, { [metric]: value, intervals }]) => {
    const [low, high] = intervals[metric];
    return { name: getModelName(model), value, low, high, muted: model !== defaultModel };
  });
  const rows = rankedModels.map(([model, scores]) => [
    [createElement("strong", {}, getModelName(model)), " ", createElement("code", {}, model),
      model === defaultModel && [" ", renderTag("default", "success")]],
    getModelDescription(model),
    formatScore(scores[metric]),
    formatPercent(scores["coverage@10"]),
  ]);
  return [
    renderNote(`${description} ${formatQuantity(requests, "request")}. `, createElement("br"),
      `${getMetricName(metric)}: ${getMetricDescription(metric)} Lines are 95% intervals.`),
    renderBarChart(`${getMetricName(metric)} by model`, bars, (value) => value.toFixed(2)),
    renderTable(["Model", "What it lists", metric.toUpperCase(), "Items in anyone's top 10"], rows),
  ];
}

const VERDICT_CLASSES = toMap({ passed: "success", worse: "danger", broken: "danger" });
const renderVerdictTag = (verdict) => renderTag(verdict, VERDICT_CLASSES.get(verdict));

function renderDataCard(report) {
  const { data, split, target, verdict, hide_purchased: hidesPurchased } = report;
  const targetLabel = `${getEventName(target)}s`;
  const fallbackNote = report.target_is_a_fallback ? ", the strongest behaviour in the log" : "";
  const ignoredBehaviors = Object.keys(data.ignored);
  return renderCard("Data and test",
    renderStats([
      ["Users", formatCount(data.users)],
      ["Items", formatCount(data.items)],
      ...Object.entries(data.events).filter(([, eventCount]) => eventCount).map(([behavior, eventCount]) =>
        [capitalizeText(`${getEventName(behavior)}s`), formatCount(eventCount)]),
    ]),
    createElement("p", {},
      `It predicts ${targetLabel}${fallbackNote}. It was tested on `,
      split.test_from ? `the ${targetLabel} from ${formatTimestamp(split.test_from)} on` : `held-out ${targetLabel}`,
      ", over the whole catalogue. ",
      target === "buy" && `Earlier purchases are ${hidesPurchased ? "hidden" : "shown"} by default. `,
      data.left_out > 0 && `Older events left out: ${formatCount(data.left_out)}. `,
      ignoredBehaviors.length > 0 && `Not learned from: ${ignoredBehaviors.join(", ")}.`),
    createElement("p", {}, "The gate, which checks a version before a scheduled run promotes it: ",
      renderVerdictTag(verdict.outcome)),
    renderNote(verdict.reason));
}
