// Text descriptions of placement rules and experiment arms.

const OPERATOR_LABELS = toMap({
  any: "is one of",
  not: "is none of",
  min: "is at least",
  max: "is at most",
  same: "matches the item",
  differs: "differs from the item",
});

// Flattens `filter` to an array of [attribute, operator, value].
const listConditions = (filter) =>
  Object.entries(filter).flatMap(([name, conditions]) =>
    Object.entries(conditions.constructor === Object ? conditions
      : { any: [conditions].flat() }).map(([operator, value]) =>
      (operator === "same" ? [name, value ? "same" : "differs"] : [name, operator, value])));

const formatFilter = (filter) =>
  listConditions(filter)
    .map(([name, operator, value = []]) =>
      `${name} ${OPERATOR_LABELS.get(operator)} ${[value].flat().join(", ")}`.trim())
    .join(" and ") || "anything";

const RULE_FORMATTERS = toMap({
  k: (k) => formatQuantity(k, "place"),
  model: (model) => `the model ${getModelName(model)}`,
  filter: (filter) => `only where ${formatFilter(filter)}`,
  boost: (boosts) => boosts.map((boost) => `×${boost.factor} where ${formatFilter(boost.filter)}`).join("; "),
  pin: (pins) => formatQuantity(pins.length, "pin"),
});

// A null value resets the rule to its default.
const formatRules = (rules) =>
  Object.entries(rules)
    .map(([rule, value]) =>
      (value === null ? `default ${rule}` : RULE_FORMATTERS.get(rule)?.(value) ?? `${rule} ${value}`))
    .join("; ");

function formatArm(changes) {
  if (changes === null) return "Holdout: an empty list, so the shop shows what it showed before";
  return capitalizeText(formatRules(changes) || "the placement as it is");
}
