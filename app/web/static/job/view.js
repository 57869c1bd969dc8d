// One job. Its page stays true after its end too, when it may be trained on or deleted from elsewhere.

import { get, jobPath } from "../api.js";
import { closeQuestions } from "../dialog.js";
import { fill, html, refill } from "../dom.js";
import { capitalised, plural } from "../format.js";
import { keepPlace, listAddress } from "../place.js";
import { poll, problemNotice } from "../poll.js";
import { badge, filesOf, isActive, remediesOf, shareDone, titleOf } from "../status.js";
import { taskOf } from "../tasks.js";
import { deadEnd, folded, notice } from "../widgets.js";
import { actions } from "./actions.js";
import { Curves } from "./curves.js";
import { details } from "./details.js";
import { artifactPath, downloads } from "./downloads.js";
import { History } from "./history.js";
import { Log } from "./log.js";
import { batchCard, galleryCard, sheetOf } from "./pictures.js";
import { firstPredictions, predictionsCard } from "./predictions.js";
import { provenance } from "./provenance.js";
import { results } from "./results.js";
import { progressLine, tiles } from "./summary.js";

const ACTIVE_MS = 700;
const ENDED_MS = 3000;
const MOST_OPEN_WARNINGS = 2;

function subtitle(job) {
  const engine = taskOf(job).changesModel ? `, ${job.engine} engine` : "";
  const place = job.device && job.device.toUpperCase() + engine;
  const kind = job.config.task !== "train" && taskOf(job).noun;
  const attempt = job.attempt > 1 && `attempt ${job.attempt}`;
  const sweep = job.sweep_id && html("a", { href: `#/sweeps/${job.sweep_id}` }, "in a sweep");
  const parts = [kind, job.name && filesOf(job), place, attempt, sweep].filter(Boolean);
  return parts.flatMap((part) => [" · ", part]).slice(1);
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

/** The files of a job that has ended stay as they are until this changes. */
const stageOf = (job) => `${job.attempt} ${job.status} ${job.result?.step}`;

const artifactsOf = async (job) => (await get(`${jobPath(job.id)}/artifacts`)).data;

async function filesOfFinished(job) {
  if (isActive(job)) return { artifacts: [], report: null, gallery: null, predictions: [] };
  const artifacts = await artifactsOf(job);
  const hasReport = artifacts.some(({ name }) => name === "report.json");
  const report = hasReport ? await get(artifactPath(job, "report.json")) : null;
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
  const stacks = Array.from({ length: 8 }, () => html("div.stack"));
  const [refusal, progress, warnings, origin, figures, charts, pictures, files] = stacks;
  let batch; // It is stored with the job and never changes, so it is asked for once.
  let shownStage = null;
  const restorePlace = keepPlace(signal);
  const heading = html("div.heading", html("div", html("div.title", title, status), about), buttons);
  const parts = [
    heading,
    refusal,
    progress,
    warnings,
    origin,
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
    refill(about, [job.device, job.engine, job.attempt], () => subtitle(job));
    const onProblem = (problem) => fill(refusal, problemNotice(problem));
    const hadFocus = buttons.contains(document.activeElement);
    refill(buttons, isActive(job) ? job.attempt : stageOf(job), () => actions(job, artifacts, { onChange, onProblem }));
    if (hadFocus && !buttons.contains(document.activeElement)) buttons.lastChild.focus();
    refill(progress, [job.status, job.queue_position, job.progress], () => isActive(job) && progressLine(job));
    refill(warnings, [job.error, job.warnings], () => notices(job));
    refill(origin, stageOf(job), () => provenance(job));
    refill(figures, job, () => tiles(job, report));
    const cards = () => !isActive(job) && [results(job, report), galleryCard(gallery), predictionsCard(predictions)];
    refill(charts, stageOf(job), cards);
    refill(pictures, batch?.url ?? null, () => batchCard(batch));
    refill(files, [job.status, artifacts], () => downloads(job, artifacts));
    refill(settings, job.config, () => details(job));
  }

  async function refresh() {
    const job = await get(jobPath(id));
    const hasMovedOn = stageOf(job) !== shownStage;
    if (!hasMovedOn && !isActive(job)) return ENDED_MS;
    if (batch === undefined) batch = await sheetOf(job, await artifactsOf(job), "batch");
    const finished = await filesOfFinished(job);
    const curveChanged = job.config.task === "train" && (await history.follow(job));
    if (signal.aborted) return null;
    if (hasMovedOn) closeQuestions();
    show(job, finished);
    if (curveChanged || hasMovedOn) curves.show(job, history);
    if (await log.follow(job)) return 0;
    shownStage = stageOf(job);
    restorePlace();
    return isActive(job) ? ACTIVE_MS : ENDED_MS;
  }

  function explain({ status, message }) {
    if (status !== 404) return ["The job cannot be shown", message];
    if (heading.isConnected) return ["This job has been deleted", "Its downloads and its log are gone with it."];
    return ["There is no such job", "It may have been deleted."];
  }

  function onProblem(problem) {
    const back = html("a.button.plain", { href: listAddress() }, "See the jobs");
    const [what, why] = explain(problem);
    closeQuestions();
    document.title = `${what} · onnxfit`;
    fill(page, deadEnd(what, why, back));
  }

  document.title = "Job · onnxfit";
  const wake = poll(refresh, { signal, onProblem });
  return page;
}
