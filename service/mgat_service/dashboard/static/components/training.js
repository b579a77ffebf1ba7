// The training duration and MGAT's learning curves.

function renderTrainingCard({ curve = [], behaviors, seconds, start }) {
  const renderPlot = (title, description, series) =>
    createElement("div", {}, createElement("h3", {}, title), renderNote(description),
      renderLineChart(title, "epoch", series));
  const buildBehaviorSeries = (getValue) =>
    behaviors.map((name, index) =>
      [getEventName(name), curve.map((point) => ({ x: point.epoch, y: getValue(point, index) }))]);
  const validationPoints = curve.filter((point) => point.validation !== null).map((point) =>
    ({ x: point.epoch, y: point.validation }));
  return renderCard("Training",
    renderNote(`It took ${formatQuantity(Math.round(seconds), "second")}. The start was ${start}.`),
    curve.length > 0 && renderDetails("MGAT's curves", renderColumns(
      renderPlot("Loss", "Per behaviour, as a share of its first value.",
        buildBehaviorSeries((point, index) => point.losses[index] / curve[0].losses[index] || 0)),
      validationPoints.length > 1 && renderPlot("Validation", "The score of MGAT alone. Higher is better.",
        [["MGAT", validationPoints]]),
      renderPlot("Behaviour weights", "Each behaviour's weight in the loss.",
        buildBehaviorSeries((point, index) => point.weights[index])))));
}
