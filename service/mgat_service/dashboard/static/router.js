// Entry point of the dashboard: routes the URL fragment to a screen.

const SCREENS = toMap({
  overview: renderOverviewScreen,
  revenue: renderRevenueScreen,
  storefront: renderStorefrontScreen,
  placements: renderPlacementsScreen,
  experiments: renderExperimentsScreen,
  report: renderReportScreen,
  versions: renderVersionsScreen,
});
const HEALTH_INTERVAL_SECONDS = 10;

function showCurrentScreen() {
  if (location.hash.startsWith("#key=")) {
    storeKey(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key"));
    setChildren(document.getElementById("access"));
  }
  if (!SCREENS.has(getScreenName())) history.replaceState(null, "", "#overview");
  const name = getScreenName();
  const renderTab = (tabName) =>
    createElement("a", {
      href: `#${tabName}`,
      "aria-current": tabName === name && "page",
      click: () => location.hash === `#${tabName}` && showCurrentScreen(),
    }, capitalizeText(tabName));
  document.title = `${capitalizeText(name)} · mgat`;
  setChildren(document.querySelector("nav"), [...SCREENS.keys()].map(renderTab));
  setChildren(document.querySelector("main"), SCREENS.get(name)());
  checkHealth();
}

addEventListener("hashchange", showCurrentScreen);
addEventListener("signedout", showCurrentScreen);
setInterval(() => document.hidden || checkHealth(), HEALTH_INTERVAL_SECONDS * 1000);
updateSessionButton();
showCurrentScreen();
