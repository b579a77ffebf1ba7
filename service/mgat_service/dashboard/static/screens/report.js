// The report screen: offline metrics of a version.

const fetchReport = (version) => callApi(buildUrl("eval/report", { version }));

function renderReportScreen() {
  const body = createPanel(async () => {
    const urlParams = getUrlParams();
    const [{ serving }, versions] = await Promise.all([fetchStatus(), callApi("versions")]);
    if (!versions.length) return renderFirstSteps();
    const report = await fetchReport(urlParams.get("version") ?? serving?.version ?? versions[0].id);
    const handleChange = (event) => {
      pushUrlParams({ version: event.target.value });
      body.reloadContent();
    };
    const versionOptions = toOptions(versions.map((version) => version.id));
    const entry = versions.find((version) => version.id === report.version);
    return [
      renderRow(renderField("Version", renderSelect(versionOptions, report.version, { change: handleChange })),
        createElement("p", {}, renderVersionState(entry, serving))),
      renderReport(report, urlParams, pushUrlParams),
    ];
  });
  return [renderHeading("Report", "How well did this version predict what shoppers went on to do?"), body];
}
