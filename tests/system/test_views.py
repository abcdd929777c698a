"""trainhooks report in a real browser, and trainhooks watch in a real terminal."""

import html
import json
import re
import subprocess
import tempfile

import pytest
from jobs import CLI, trainhooks, wait_for

import trainhooks as library

HOSTILE = "</b></svg><img src=x><script>alert(1)</script>'\"\033[2J"

# The report has no script, so a page around it takes the measurements.
PROBE = """<iframe src=report.html width=%d height=900></iframe><pre id=result></pre><script>
onload = () => {
  const page = frames[0].document, all = (part, query) => [...part.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect();
  const charts = all(page, 'figure').map(figure => [figure.querySelector('b').textContent, {
    runs: all(figure, 'g[class^=run]').length,
    restarts: all(figure, '.restart').length,
    best: all(figure, '.best').length,
    bars: all(figure, 'rect').length,
    reach: Math.max(0, ...all(figure, 'polygon').map(band => box(band).height))
           / box(figure.querySelector('svg')).height,
    inside: all(figure, 'polyline, polygon, rect').every(line =>
      box(line).top >= box(figure).top && box(line).right <= box(figure).right)}]);
  result.textContent = JSON.stringify({
    charts: Object.fromEntries(charts),
    text: page.body.textContent,
    foreign: all(page, 'script, img, link, iframe, [src], [href]').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth});
}</script>"""


def in_browser(scratch, *folders, width=1280):
    trainhooks("report", *folders, "-o", scratch / "report.html")
    (scratch / "probe.html").write_text(PROBE % width)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={scratch / 'profile'}", "--dump-dom"]
    result = subprocess.run(
        ["chromium", *flags, (scratch / "probe.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    return json.loads(html.unescape(re.search('"result">(.*?)</pre>', result.stdout, re.DOTALL)[1]))


@pytest.mark.parametrize("width", [1280, 400])
def test_the_report_of_two_runs(job, twin, tmp_path, width):
    options = {"max_steps": 200, "eval_every": 50, "env": {"FAKE_GPUS": 1}}
    job.run("do=term", "at=70", code=75, **options)
    job.run("step_us=500", **options)
    twin.run(batch_size=4, **options)
    page = in_browser(tmp_path, job.folder, twin.folder, width=width)
    charts = page["charts"]
    assert [charts["loss"][part] for part in ("runs", "restarts", "best")] == [2, 1, 2]
    assert charts["Step times"]["bars"] > 1 and {"gpu/0/util", "host/cpu"} <= set(charts)
    assert all(chart["inside"] for chart in charts.values())
    assert all(words in page["text"] for words in ("useful steps", "batch_size", "finished"))
    assert page["foreign"] == 0 and page["overflow"] <= 0


@pytest.fixture
def awkward(tmp_path):
    folder = tmp_path / "<i>run\033[2J"
    with library.Run(folder, max_steps=200_000, keep_random=False, console_metrics="none") as run:
        run.parameters(note=HOSTILE)
        for step in run:
            run.log(flat=1000 if step == 123_457 else 1)
            if step == 5:
                run.log(HOSTILE, float("nan"))
                run.sample(HOSTILE, "a", "b")
        run.finish(HOSTILE)
    return folder


def test_a_spike_survives_thinning_and_text_stays_text(awkward, tmp_path):
    page = in_browser(tmp_path, awkward)
    assert page["charts"]["flat"]["reach"] > 0.6
    assert page["foreign"] == 0 and page["text"].count(HOSTILE.split("\033")[0]) >= 3
    assert (tmp_path / "report.html").stat().st_size < 200_000
    for command in ("status", "watch", "verify"):
        assert "\033" not in trainhooks(command, awkward).stdout


def test_watch_follows_a_run_and_a_resize_in_tmux(job):
    def tmux(*words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{socket}/socket", *map(str, words)]
        return subprocess.check_output(command, text=True)

    def screen_with(pattern):
        return wait_for(lambda: re.search(pattern, tmux("capture-pane", "-p"), re.DOTALL)).string

    launch = job.start("step_us=2000", checkpoint_every=100, env={"FAKE_GPUS": 1}, gpu_log_every=50)
    wait_for(job.status)
    with tempfile.TemporaryDirectory() as socket:
        command = f"LANG=C.UTF-8 {CLI} watch {job.folder}; echo left with $?; sleep 100"
        tmux("new", "-d", "-x", 100, "-y", 30, "sh", "-c", command)
        try:
            screen_with(r"running.*samples/s.*loss.*[⠁-⣿].*checkpoints +latest.*gpu/0 +busy")
            tmux("resize-window", "-x", 60, "-y", 16)
            launch.kill()
            assert "gpu/0" in screen_with(r"dead.*[⠁-⣿].*checkpoints")
            tmux("send-keys", "q")
            assert screen_with("left with").strip() == "left with 0"
        finally:
            launch.kill()
            tmux("kill-server")
