// Draws each figure that the server put in the page, in the colours of the style sheet.

const CONFIG = { displayModeBar: false, responsive: true, typesetMath: false, showTips: false };

function colour(variable) {
  return getComputedStyle(document.documentElement).getPropertyValue(variable).trim();
}

function theme() {
  const axis = {
    fixedrange: true,
    automargin: true,
    zeroline: false,
    gridcolor: colour("--line"),
    ticklabelstandoff: 6,
    title: { standoff: 8 },
  };
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12 };
  return {
    font: { ...font, color: colour("--muted") },
    paper_bgcolor: colour("--card"),
    plot_bgcolor: colour("--card"),
    margin: { l: 44, r: 8, t: 8, b: 28 },
    showlegend: false, // The page has its own, which wraps on a phone.
    hoverlabel: {
      bgcolor: colour("--card"),
      bordercolor: colour("--edge"),
      font: { ...font, color: colour("--ink") },
    },
    hovermode: "closest",
    dragmode: false,
    xaxis: axis,
    yaxis: axis,
  };
}

function draw(chart, json) {
  const figure = JSON.parse(json, (key, value) => (key.endsWith("color") ? colour(value) : value));
  Plotly.react(chart, figure.data, { ...figure.layout, template: { layout: theme() } }, CONFIG);
}

// A trace's `meta` is the address of its calls, and a point's `customdata` narrows it to the point's.
function openCalls({ points: [point], event }) {
  if (!point.data.meta) return;
  const address = `${point.data.meta}&${point.customdata}`;
  if (event.ctrlKey || event.metaKey) open(address);
  else location.assign(address);
}

for (const chart of document.querySelectorAll(".chart")) {
  const json = chart.querySelector("script").textContent;
  draw(chart, json);
  chart.on("plotly_click", openCalls);
  chart.on("plotly_hover", ({ points }) => chart.classList.toggle("pointing", Boolean(points[0].data.meta)));
  chart.on("plotly_unhover", () => chart.classList.remove("pointing"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(chart, json));
}
