// One job, followed until it ends.

import { get, jobPath } from "../api.js";
import { fill, html, refill } from "../dom.js";
import { capitalised, plural } from "../format.js";
import { poll } from "../poll.js";
import { badge, filesOf, isActive, remediesOf, shareDone, titleOf } from "../status.js";
import { taskOf } from "../tasks.js";
import { emptyState, folded, notice } from "../widgets.js";
import { actions } from "./actions.js";
import { Curves } from "./curves.js";
import { details } from "./details.js";
import { artifactPath, downloads } from "./downloads.js";
import { History } from "./history.js";
import { Log } from "./log.js";
import { batchCard, galleryCard, sheetOf } from "./pictures.js";
import { firstPredictions, predictionsCard } from "./predictions.js";
import { results } from "./results.js";
import { progressLine, tiles } from "./summary.js";

const POLL_MS = 700;
const MOST_OPEN_WARNINGS = 2;

function subtitle(job) {
  const engine = taskOf(job).changesModel ? `, ${job.engine} engine` : "";
  const place = job.device && job.device.toUpperCase() + engine;
  const kind = job.config.task !== "train" && taskOf(job).noun;
  const attempt = job.attempt > 1 && `attempt ${job.attempt}`;
  return [kind, job.name && filesOf(job), place, attempt].filter(Boolean).join(" · ");
}

function tabTitle(job) {
  const state =
    job.status === "running" && shareDone(job) ? `${Math.floor(100 * shareDone(job))}%` : capitalised(job.status);
  return `${state} · ${titleOf(job)} · onnxfit`;
}

/** Warnings about the result come first, and are never folded away. */
function notices(job) {
  const offered = remediesOf(job);
  const link = (remedy) =>
    html("a.button.plain", { href: `#/?from=${job.id}&remedy=${offered.indexOf(remedy)}` }, remedy.label);
  const show = (level, { detail, remedies }) => notice(level, detail, remedies.map(link));
  const about = (subject) => job.warnings.filter((w) => w.about === subject).map((w) => show("warning", w));
  const others = about("job");
  const rest = others.slice(MOST_OPEN_WARNINGS);
  return [
    job.error && show("error", job.error),
    about("result"),
    others.slice(0, MOST_OPEN_WARNINGS),
    rest.length > 0 && folded(plural(rest.length, "more warning"), rest),
  ];
}

const artifactsOf = async (job) => (await get(`${jobPath(job.id)}/artifacts`)).data;

async function filesOfFinished(job) {
  if (isActive(job)) return { artifacts: [], report: null, gallery: null, predictions: [] };
  const artifacts = await artifactsOf(job);
  const report = job.status === "succeeded" ? await get(artifactPath(job, "report.json")) : null;
  const gallery = report && (await sheetOf(job, artifacts, "gallery"));
  return { artifacts, report, gallery, predictions: await firstPredictions(job, artifacts) };
}

export function jobView({ id, signal }) {
  const history = new History();
  const curves = new Curves();
  const log = new Log();
  const title = html("h1");
  const status = html("span", { role: "status" });
  const about = html("p.lead");
  const buttons = html("div.buttons");
  const settings = html("div.part");
  const stacks = Array.from({ length: 7 }, () => html("div.stack"));
  const [refusal, progress, warnings, figures, charts, pictures, files] = stacks;
  let batch; // It is stored with the job and never changes, so it is asked for once.
  const heading = html("div.heading", html("div", html("div.title", title, status), about), buttons);
  const parts = [
    heading,
    refusal,
    progress,
    warnings,
    figures,
    curves.element,
    charts,
    pictures,
    files,
    html("div.columns", log.element, settings),
  ];
  const page = html("div.page", html("p.empty", "Loading…"));

  function onChange() {
    fill(refusal);
    wake();
  }

  function show(job, { artifacts, report, gallery, predictions }) {
    if (!heading.isConnected) fill(page, parts);
    document.title = tabTitle(job);
    refill(title, titleOf(job), (text) => text);
    refill(status, job.status, badge);
    refill(about, subtitle(job), (text) => text);
    const onProblem = (problem) => fill(refusal, notice("error", problem.message));
    const hadFocus = buttons.contains(document.activeElement);
    refill(buttons, [isActive(job) || job.status, job.attempt], () => actions(job, artifacts, { onChange, onProblem }));
    if (hadFocus && !buttons.contains(document.activeElement)) buttons.lastChild.focus();
    refill(progress, [job.status, job.queue_position, job.progress], () => isActive(job) && progressLine(job));
    refill(warnings, { id: job.id, error: job.error, warnings: job.warnings }, notices);
    refill(figures, job, () => tiles(job, report));
    const cards = () => !isActive(job) && [results(job, report), galleryCard(gallery), predictionsCard(predictions)];
    refill(charts, [job.attempt, job.status], cards);
    refill(pictures, batch?.url ?? null, () => batchCard(batch));
    refill(files, artifacts, () => downloads(job, artifacts));
    refill(settings, job.config, () => details(job));
  }

  async function refresh() {
    const job = await get(jobPath(id));
    if (batch === undefined) batch = await sheetOf(job, await artifactsOf(job), "batch");
    const finished = await filesOfFinished(job);
    const curveChanged = job.config.task === "train" && (await history.follow(job));
    if (signal.aborted) return null;
    show(job, finished);
    if (curveChanged || !isActive(job)) curves.show(job, history);
    if (await log.follow(job)) return 0;
    return isActive(job) ? POLL_MS : null;
  }

  function onProblem(problem) {
    const back = html("a.button.plain", { href: "#/jobs" }, "See all jobs");
    const what = problem.status === 404 ? "There is no such job" : "The job cannot be shown";
    const why = problem.status === 404 ? "It may have been deleted." : problem.message;
    fill(page, html("h1.unseen", "Job"), html("div.card", emptyState(what, why, back)));
  }

  document.title = "Job · onnxfit";
  const wake = poll(refresh, { signal, onProblem });
  return page;
}
