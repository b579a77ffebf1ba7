// Entry point of the standalone report. The URL fragment holds the selected table and metric.

const report = JSON.parse(document.getElementById("data").textContent);
const getUrlParams = () => new URLSearchParams(location.hash.slice(1));
const pushUrlParams = (changes) => history.pushState(null, "", `#${new URLSearchParams(changes)}`);
const showReport = () =>
  setChildren(document.querySelector("main"),
    createElement("h1", {}, `Report of version ${report.version}`),
    renderReport(report, getUrlParams(), pushUrlParams));

addEventListener("hashchange", showReport);
showReport();
