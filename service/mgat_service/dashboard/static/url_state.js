// View state, stored in the URL fragment as #screen?name=value.

const getScreenName = () => location.hash.slice(1).split("?")[0];
const getUrlParams = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ""));

// An array in `values` becomes a repeated parameter. Empty values are omitted.
function buildUrl(path, values = {}) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((element) => [name, element]));
  const query = new URLSearchParams(pairs.filter(([, value]) => isPresent(value) && value !== "")).toString();
  return query ? `${path}?${query}` : path;
}

const renderLink = (text, screen, values) => createElement("a", { href: buildUrl(`#${screen}`, values) }, text);

// Merges `changes` into the URL parameters as a new history entry, without rendering the screen again.
function pushUrlParams(changes) {
  const urlParams = getUrlParams();
  const currentValues = Object.fromEntries([...urlParams.keys()].map((name) => [name, urlParams.getAll(name)]));
  const hash = buildUrl(`#${getScreenName()}`, { ...currentValues, ...changes });
  if (hash !== location.hash) history.pushState(null, "", hash);
}
