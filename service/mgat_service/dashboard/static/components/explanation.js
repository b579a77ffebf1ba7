// The explanation of an item's rank or exclusion.

const MAX_SIGNALS = 6;

async function renderExplanation(listRequest, candidate) {
  const { explanation, cards } = await callApi("dashboard/explain", "POST", { ...listRequest, candidate });
  const [item, ...driverItems] = cards;
  const { listed, reason, drivers, signals } = explanation;
  const summary = drivers.reduce((text, { behavior, item: id }, index) =>
    text.replace(`${behavior} of '${id}'`, () => `${getEventName(behavior)} of “${getItemTitle(driverItems[index])}”`),
  explanation.why);
  const effects = signals.slice(0, MAX_SIGNALS)
    .map(({ source, effect }) => ({ name: getModelName(source), value: effect, muted: effect < 0 }));
  const describeDriver = ({ behavior, rank_without: rank }) =>
    `${capitalizeText(getEventName(behavior))}. Without it, the item would be ${rank ? `at ${rank}` : "beyond 1,000"}.`;
  return [
    renderItemRow(item, listed ? renderTag("listed", "success") : renderTag("not listed"),
      listed && reason && ` ${formatReason(reason)}.`),
    createElement("p", {}, summary),
    renderColumns(
      drivers.length > 0 && createElement("div", {},
        createElement("h3", {}, "What in their history lifts it"),
        drivers.map((driver, index) => renderItemRow(driverItems[index], describeDriver(driver)))),
      effects.length > 0 && createElement("div", {},
        createElement("h3", {}, "What each source adds to its score"),
        renderBarChart("Effect by source", effects, (value) => value.toFixed(1)))),
  ];
}
