// Display labels for API identifiers, and formatters for numbers and times.

const toMap = (entries) => new Map(Object.entries(entries));
const capitalizeText = (text) => text[0].toUpperCase() + text.slice(1);

const MODEL_LABELS = toMap({
  ranker: ["Ranker", "Weighs what all the other sources say of each item."],
  mgat: ["MGAT", "The graph network alone: items that match the user's taste."],
  blend: ["Own items + MGAT", "The user's own items, then MGAT's."],
  atrank: ["ATRank", "A network that reads the user's latest events."],
  gru: ["GRU", "A network that reads the user's latest events in order."],
  history: ["Own items", "What the user put in the cart, liked or viewed, then best sellers."],
  frequent: ["Usual items", "What the user takes most often, then recent best sellers."],
  repurchase: ["Due again", "What the user is likely to need again."],
  popular: ["Best sellers", "The same list for everyone."],
  knn: ["Item neighbours", "Items that share users with the user's own (item-kNN)."],
  als: ["Factorisation", "The classic matrix factorisation (ALS)."],
  text: ["Similar text", "Items described in the same words (TF-IDF)."],
  similar_visits: ["Similar visits", "What others went on to in visits like this one."],
  orders: ["Same order", "What is most often in the same order."],
  covisits: ["Seen together", "What the same people looked at."],
  transitions: ["What comes next", "What people turn to after the user's last items."],
  trending: ["Trend", "What many want now."],
  attributes: ["Category, brand, price", "How the item compares with the user's own."],
});
const getModelName = (model) => MODEL_LABELS.get(model)?.[0] ?? model;
const getModelDescription = (model) => MODEL_LABELS.get(model)?.[1] ?? "";

const KIND_DESCRIPTIONS = toMap({
  "for-you": "What the user is likely to want next",
  similar: "Items like the one on the page",
  cart: "The rest of an order",
  "buy-again": "The user's purchases that are due again",
  "recently-viewed": "What the user viewed last",
  trending: "What many want now",
  new: "New items",
});

const EVENT_NAMES = toMap({ buy: "purchase", fav: "favourite", remove_from_cart: "cart removal" });
const getEventName = (behavior) => EVENT_NAMES.get(behavior) ?? behavior.replaceAll("_", " ");

const REASON_LABELS = toMap({
  "history:view": "They viewed it",
  "history:cart": "They put it in their cart",
  "history:fav": "They marked it as a favourite",
  "history:buy": "They bought it before",
  co_visited: "People with the same items chose it",
  similar_taste: "It matches their taste",
  popular: "It is popular",
  similar_text: "It is described alike",
  due: "They may need it again",
  trending: "Many want it now",
  new_item: "It is new",
  recently_added: "It was added lately",
  pinned: "A rule pins it here",
  boosted: "A rule boosts it",
  variant: "It stands in for a sold-out variant",
  similar_item: "It is a similar item",
  bought_together: "It is often in the same order",
  same_category: "It is in the same category",
  catalogue: "It fills up the list",
});
const formatReason = (reason) => REASON_LABELS.get(reason) ?? reason.replace("history:", "They had this event on it: ");

const formatCount = (number) => number.toLocaleString("en");
const formatQuantity = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
const sumValues = (numbers) => numbers.reduce((total, value) => total + value, 0);
const formatMoney = (amount) => amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const formatPercent = (ratio) => ratio.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
const formatSignedPercent = (ratio) =>
  ratio.toLocaleString("en", {
    style: "percent",
    maximumFractionDigits: Math.abs(ratio) < 0.05 ? 1 : 0,
    signDisplay: "exceptZero",
  });
const formatTimestamp = (timestamp) => `${new Date(timestamp).toISOString().slice(0, 16).replace("T", " ")} UTC`;

function formatAge(timestamp) {
  const minutes = Math.floor((Date.now() - new Date(timestamp)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${formatQuantity(minutes, "minute")} ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} hours ago` : `${Math.floor(minutes / 1440)} days ago`;
}

const renderTime = (timestamp) => createElement("time", { title: formatTimestamp(timestamp) }, formatAge(timestamp));

// Renders a relative change and its confidence interval, coloured only if the interval excludes zero.
function renderLift(lift) {
  if (!isPresent(lift?.value)) return "too little data";
  const colorClass = lift.low > 0 ? "success" : lift.high < 0 ? "danger" : "";
  return [renderTag(formatSignedPercent(lift.value), colorClass),
    ` (${formatSignedPercent(lift.low)} to ${formatSignedPercent(lift.high)})`];
}
