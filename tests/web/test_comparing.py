"""Jobs side by side, and sweeps."""

from playwright.sync_api import expect

from scripts.local_service import train, wait
from tests.processes import ENDLESS
from tests.support import mlp, mlp_data, save
from tests.web.steps import assert_usable, card, cells, expect_status, field, look_again, press, start_job


def compare(page, *jobs):
    page.goto(f"/#/compare?jobs={','.join(job['id'] for job in jobs)}")
    expect(page.get_by_role("heading", name=f"Comparison of {len(jobs)} jobs")).to_be_visible()


def settings_that_differ(page):
    return page.locator(".compared th.setting[scope=col]")


def start_sweep(client, like, grid, name=None, **config):
    body = {key: like[key] for key in ("model_id", "dataset_id")} | {"name": name, "grid": grid, "config": config}
    return client.post("/v1/sweeps", json=body).raise_for_status().json()


def test_jobs_that_are_chosen_in_the_list_are_compared(page, client, trained):
    slow = wait(client, start_job(client, trained, "Rival <b>slow", epochs=2, optimizer={"lr": 0.001}))
    fast = wait(client, start_job(client, trained, "Rival fast", epochs=3, optimizer={"lr": 0.05}))
    page.goto("/#/jobs?q=rival")
    field(page, "Choose Rival <b>slow").check()
    field(page, "Choose Rival fast").check()
    page.get_by_role("link", name="Compare").click()

    expect(settings_that_differ(page)).to_have_text(["epochs", "optimizer.lr"])
    _, headings, *rows = cells(card(page, "Jobs"))
    assert headings[:4] == ["Accuracy", "Loss", "epochs", "optimizer.lr"]
    accuracies = [f"{job['metrics']['val_accuracy']:.1%}" for job in (slow, fast)]
    assert [row[3:5] for row in rows] == [["2", "0.001"], ["3", "0.05"]]
    assert [row[1].split() for row in rows] == [[accuracies[0]], [accuracies[1], "(best)"]]
    expect(page.locator(".notice")).to_have_count(0)

    curves = card(page, "Curves")
    curves.get_by_role("img").press("End")
    expect(curves.get_by_role("status")).to_have_text(f"epoch 3Rival fast{accuracies[1]}")
    curves.get_by_role("img").press("ArrowLeft")
    expect(curves.get_by_role("status")).to_contain_text(f"epoch 2Rival <b>slow{accuracies[0]}Rival fast")
    field(page, "Figure to draw").select_option("Training loss, smoothed")
    expect(curves.locator("path.line")).to_have_count(2)
    assert_usable(page)
    field(page, "Draw Rival fast").uncheck()
    expect(curves.locator("path.line")).to_have_count(1)


def test_figures_that_cannot_be_compared_are_said_to_be_so(refused_page, client, trained, tmp_path):
    page = refused_page
    marked = page.locator(".compared .better")
    smoothed = {"name": "cross_entropy", "label_smoothing": 0.2}
    compare(page, trained, wait(client, start_job(client, trained, epochs=1, loss=smoothed)))
    expect(page.locator(".notice")).to_contain_text(["different losses"])
    first_row = page.locator(".compared tbody tr").first.locator("td.result")
    expect(first_row.nth(0)).to_contain_text("best")
    expect(first_row.nth(1)).not_to_contain_text("best")

    compare(page, trained, wait(client, start_job(client, trained, epochs=1, seed=1)))
    expect(page.locator(".notice")).to_contain_text(["different rows of the dataset"])
    expect(marked).to_have_count(0)

    same_files_again = train(client, {"epochs": 1}, **save(tmp_path, mlp(), mlp_data(200)))
    compare(page, trained, same_files_again)
    expect(page.locator(".notice")).to_have_count(0)

    evaluation = train(client, {"task": "evaluate"}, **save(tmp_path, mlp(), mlp_data(30)))
    compare(page, trained, evaluation)
    expect(page.locator(".notice")).to_contain_text(["measured on different data"])
    expect(settings_that_differ(page)).to_have_text(["Dataset", "task", "batch_size"])
    expect(page.locator(".compared tbody tr").last).to_contain_text(f"{evaluation['metrics']['accuracy']:.1%}")

    client.delete(f"/v1/jobs/{evaluation['id']}")
    page.reload()
    expect(page.get_by_text("1 job was not found")).to_be_visible()


def test_a_sweep_names_its_best_job_and_is_deleted_with_its_jobs(refused_page, client, trained):
    page = refused_page
    grid = {"optimizer": ["adamw"], "optimizer.lr": [0.0001, 0.05, 0.003]}
    sweep = start_sweep(client, trained, grid, "Three rates", epochs=2)
    page.goto("/#/jobs")
    page.get_by_role("link", name="Sweeps").click()
    page.get_by_role("link", name="Three rates").click()
    expect_status(page, "Succeeded")
    rates = [f"optimizer=adamw, optimizer.lr={rate}" for rate in (0.05, 0.003, 0.0001)]
    expect(card(page, "Jobs").get_by_role("link")).to_have_text(rates)
    expect(card(page, "Best job")).to_contain_text(rates[0])
    expect(card(page, "Curves").locator("path.line")).to_have_count(3)
    assert_usable(page)

    page.get_by_role("link", name="Open the job").click()
    page.get_by_role("link", name="in a sweep").wait_for()
    assert page.url.endswith(client.get(f"/v1/sweeps/{sweep['id']}").json()["best_job_id"])
    page.get_by_role("link", name="in a sweep").click()
    expect(card(page, "Best job")).not_to_contain_text("trained longer")
    wait(client, client.post(f"/v1/jobs/{sweep['job_ids'][1]}/resume", json={"epochs": 3}).json())
    look_again(page)
    expect(card(page, "Best job")).to_contain_text("Its model is from epoch 3, and the sweep gave it 2 epochs.")
    press(page, "Delete")
    press(page, "Delete the sweep")
    expect(page.get_by_role("heading", name="Sweeps", exact=True)).to_be_visible()
    assert {client.get(f"/v1/jobs/{job_id}").status_code for job_id in sweep["job_ids"]} == {404}
    page.goto(f"/#/sweeps/{sweep['id']}")
    expect(page.get_by_text("There is no such sweep")).to_be_visible()


def test_figures_that_a_sweep_does_not_rank_are_not_marked(page, client, trained):
    sweep = start_sweep(client, trained, {"loss.ignore_index": [-100, 0]}, epochs=1, loss="cross_entropy")
    page.goto(f"/#/sweeps/{sweep['id']}")
    expect_status(page, "Succeeded")
    expect(card(page, "No best job")).to_contain_text("different targets")
    jobs = [client.get(f"/v1/jobs/{job_id}").json() for job_id in sweep["job_ids"]]
    assert len({job["metrics"]["val_accuracy"] for job in jobs}) == 2
    expect(page.locator(".compared .better")).to_have_count(0)
    compare(page, *jobs)
    expect(page.locator(".notice").first).to_contain_text("different targets")
    expect(page.locator(".compared .better")).to_have_count(0)


def test_a_sweep_shows_its_progress_and_is_cancelled_as_one(page, client, trained):
    start_sweep(client, trained, {"epochs": [1, ENDLESS["epochs"], 2]})
    page.goto("/#/jobs?status=running")
    page.get_by_role("link", name="Its sweep").click()
    expect(page.locator(".progress-line")).to_contain_text("1 of 3 jobs ended1 queued · 1 running · 1 succeeded")
    expect(card(page, "Best so far")).to_contain_text("epochs=1")
    press(page, "Cancel the sweep")
    expect(page.locator(".lead")).to_contain_text("1 succeeded · 2 cancelled")
    expect_status(page, "Cancelled")
