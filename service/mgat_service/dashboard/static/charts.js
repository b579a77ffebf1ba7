// Chart.js wrappers.

const SERIES_COLORS = ["#3b76f0", "#e07b00", "#15915a", "#c2479a", "#7c5cd6", "#0e8fa3"];
const getCssColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.locale = "en";
Chart.defaults.color = getCssColor("text-secondary");
Chart.defaults.borderColor = getCssColor("border");
Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Chart.defaults.plugins.legend.display = false;

// Creates the chart when the element is attached, and destroys it when the element is detached.
customElements.define("mgat-chart", class extends HTMLElement {
  connectedCallback() {
    this.chart = new Chart(this.firstChild, this.config);
  }

  disconnectedCallback() {
    this.chart.destroy();
  }
});

function renderChart(label, height, config) {
  const canvas = createElement("canvas", { role: "img", "aria-label": label });
  return Object.assign(createElement("mgat-chart", { style: `height: ${height}px` }, canvas), { config });
}

function drawIntervals({ ctx, scales: { x, y } }, bars) {
  ctx.save();
  ctx.strokeStyle = getCssColor("text");
  ctx.beginPath();
  bars.forEach(({ low, high }, index) => {
    if (!isPresent(low)) return;
    const centerY = y.getPixelForValue(index);
    const endpoints = [low, high].map((value) => x.getPixelForValue(value));
    ctx.moveTo(endpoints[0], centerY);
    ctx.lineTo(endpoints[1], centerY);
    for (const endpoint of endpoints) ctx.rect(endpoint, centerY - 4, 0.01, 8);
  });
  ctx.stroke();
  ctx.restore();
}

// `bars` is an array of {name, value, low?, high?, muted?}. `name` is a string or an array of two lines.
function renderBarChart(label, bars, formatValue) {
  const intervalBounds = [0, ...bars.flatMap((bar) => [bar.low ?? 0, bar.high ?? 0])];
  const backgroundColor = bars.map((bar) => (bar.muted ? getCssColor("muted") : SERIES_COLORS[0]));
  return renderChart(label, 36 + (Array.isArray(bars[0].name) ? 48 : 30) * bars.length, {
    type: "bar",
    data: {
      labels: bars.map((bar) => bar.name),
      datasets: [{ data: bars.map((bar) => bar.value), backgroundColor, borderRadius: 3 }],
    },
    options: {
      indexAxis: "y",
      scales: {
        x: {
          suggestedMin: Math.min(...intervalBounds),
          suggestedMax: Math.max(...intervalBounds),
          ticks: { callback: formatValue, maxTicksLimit: 9, maxRotation: 0 },
        },
        y: { grid: { display: false }, ticks: { autoSkip: false } },
      },
      plugins: { tooltip: { callbacks: { label: ({ raw }) => formatValue(raw) } } },
    },
    plugins: [{ id: "intervals", afterDatasetsDraw: (chart) => drawIntervals(chart, bars) }],
  });
}

function renderColumnChart(label, labels, data, formatValue = formatCount) {
  const precision = formatValue === formatCount ? 0 : undefined;
  return renderChart(label, 170, {
    type: "bar",
    data: { labels, datasets: [{ data, backgroundColor: SERIES_COLORS[0], borderRadius: 2, maxBarThickness: 36 }] },
    options: {
      scales: {
        x: { grid: { display: false }, ticks: { maxTicksLimit: 10, maxRotation: 0, autoSkipPadding: 16 } },
        y: { beginAtZero: true, ticks: { callback: formatValue, maxTicksLimit: 5, precision } },
      },
      plugins: { tooltip: { callbacks: { label: ({ raw }) => formatValue(raw) } } },
    },
  });
}

// `series` is an array of [name, points], with points as {x, y}.
function renderLineChart(label, xTitle, series) {
  const datasets = series.map(([name, data], index) => {
    const color = SERIES_COLORS[index % SERIES_COLORS.length];
    return { label: name, data, borderColor: color, backgroundColor: color, borderWidth: 2, pointRadius: 1 };
  });
  return renderChart(label, 220, {
    type: "line",
    data: { datasets },
    options: {
      scales: { x: { type: "linear", title: { display: true, text: xTitle } } },
      plugins: { legend: { display: series.length > 1, labels: { boxWidth: 10 } } },
    },
  });
}
