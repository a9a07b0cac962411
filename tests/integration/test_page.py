"""The page of --report, in a real browser. With HVD_SCREENSHOTS set to a directory, pictures of it go there."""

import os
import shutil
from pathlib import Path

import pytest
from jobs import eventually
from records import detach, newest, write_long_record
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

MARKUP = "</script></pre><img src=x onerror=alert(1)>\"'&amp;<!--"
COUNT_COLOURED_PIXELS = """
const canvas = document.querySelector(`[data-chart=${arguments[0]}] canvas`);
const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
return data.filter((_, at) => at % 4 === 3 && data[at] > 0).length;
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """It can resolve no name, so it reaches nothing but files."""
    home = tmp_path_factory.mktemp("browser")
    options = webdriver.ChromeOptions()
    for flag in (
        "headless",
        "no-sandbox",
        "disable-gpu",
        "window-size=1100,900",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = Service(shutil.which("chromedriver"), env={"PATH": os.environ["PATH"], "HOME": str(home)})
    with webdriver.Chrome(service=service, options=options) as driver:
        yield driver


class Page:
    def __init__(self, browser, hvdrun, job, name):
        self.browser, self.file = browser, hvdrun.directory / "page.html"
        self.file.write_bytes(hvdrun("--report", job).exits().stdout)
        browser.get(self.file.as_uri())
        self.check()
        if directory := os.environ.get("HVD_SCREENSHOTS"):
            browser.set_window_size(1100, browser.execute_script("return document.body.scrollHeight") + 200)
            browser.save_screenshot(str(Path(directory, f"{name}.png")))
            browser.set_window_size(1100, 900)

    def check(self):
        assert self.browser.get_log("browser") == []
        assert self.browser.execute_script("return performance.getEntriesByType('resource').length") == 0

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.find(selector).text

    def has_drawn(self, chart):
        return self.browser.execute_script(COUNT_COLOURED_PIXELS, chart) > 100

    def shares(self):
        rows = self.browser.find_elements(By.CSS_SELECTOR, ".shares tr")
        return {row.find_element(By.TAG_NAME, "td").text: float(row.text.split()[-1][:-1]) for row in rows}


def test_it_explains_a_straggler_a_stall_and_a_restart(browser, hvdrun, bed, prefix):
    bed.add_nodes(2)
    shutil.copy(prefix / "test-programs/troubled_training", bed.directory / "train")
    flags = ["--max-restarts", 1, "--stall-check-warning-time-seconds", 3, "--checkpoint-dir", "saved"]
    flags += ["--checkpoint-interval", 3, "-x", f"LD_LIBRARY_PATH={prefix}/lib"]
    job = detach(hvdrun, "--gloo", "-H", "node1:2,node2:2", *flags, "./train")
    follower = hvdrun("--attach", job).says("for rank 3")
    assert Page(browser, hvdrun, job, "running").text("h1").startswith("Running for")
    (bed.directory / "go").touch()
    follower.exits()
    assert "stragglers" in newest(hvdrun)["blame"]["node1"]
    if directory := os.environ.get("HVD_SCREENSHOTS"):
        shutil.copytree(newest(hvdrun)["record"], Path(directory, job))

    page = Page(browser, hvdrun, job, "troubled")
    assert page.text("h1").startswith("Succeeded in") and "and 1 restart" in page.text("header")
    findings = page.text("#findings")
    told = ["rank 1 on node1 was slow", "for rank 3 on node2. It cleared after", "it is not computing"]
    told += ["rank 0 on node1 was killed by SIGABRT", "restart of 4 ranks"]
    assert sorted(told, key=findings.index) == told
    assert all(page.has_drawn(chart) for chart in ("step", "busy", "memory"))
    assert page.text("[data-chart=busy] .legend").endswith("rank 3 on node2")
    assert page.text("[data-chart=busy] .controls").split()[:3] == ["stall", "restart", "checkpoint"]
    shares = page.shares()
    assert abs(sum(shares.values()) - 100) < 0.5 and {"Stalled", "Restarting or resizing"} < set(shares)
    assert "went into steps that were kept" in page.text("#goodput")

    plot = page.find("[data-chart=busy] .plot")
    browser.execute_script("arguments[0].scrollIntoView()", plot)
    webdriver.ActionChains(browser).move_to_element_with_offset(plot, -300, 0).perform()
    assert " ms" in page.text("[data-chart=busy] .legend")
    webdriver.ActionChains(browser).click_and_hold().move_by_offset(100, 0).move_by_offset(100, 0).release().perform()
    ranges = "return graphs.map((graph) => graph.xAxisRange()[0])"
    eventually(lambda: min(browser.execute_script(ranges)) > 0)
    webdriver.ActionChains(browser).double_click(plot).perform()
    eventually(lambda: max(browser.execute_script(ranges)) == 0)
    page.check()


def test_the_wait_for_a_silent_host_is_no_work(browser, hvdrun, bed):
    _, silent = bed.add_nodes(2)
    flags = ["-H", "node1,node2", "--host-timeout", 4]
    job = hvdrun(*flags, "sh", "-c", "echo up; exec sleep 900").prints("up", 2)
    silent.drop()
    job.exits(125)
    page = Page(browser, hvdrun, newest(hvdrun)["job"], "silent")
    assert page.shares()["Ending, after the failure"] >= 90 * 4 / newest(hvdrun)["seconds"]


def test_the_cause_comes_first_and_text_stays_text(browser, local):
    script = (
        r"""for _ in 1 2 3; do echo >>$HVD_HEARTBEAT; done; printf '\033[31mred\033[0m \377 %s\n' "$0" >&2; exit 3"""
    )
    local("-np", 1, "sh", "-c", script, MARKUP).exits(3)
    record = Path(newest(local)["record"])
    # No host can have such a name, but a record can.
    for file in (record / "job.json", record / "events.jsonl"):
        file.write_text(file.read_text().replace('"localhost"', '"</script><img src=x>"'))
    page = Page(browser, local, record.name, "failed")
    assert page.text("header").split("\n")[1].startswith("Failed with status 3")
    assert page.text(".cause") == "rank 0 on localhost exited with status 3"
    assert f"red \ufffd {MARKUP}" in page.text("header pre") and MARKUP in page.text("#output")
    assert page.text("[data-chart=step] .legend") == "rank 0 on </script><img src=x>"
    assert browser.find_elements(By.TAG_NAME, "img") == []


def test_a_progress_bar_does_not_crowd_out_the_output(browser, local):
    script = r"seq 9000; printf 'epoch 1\r\n'; seq -f 'batch %g' 9000 | tr '\n' '\r'; echo done"
    local("-np", 1, "--no-prefix", "sh", "-c", script).exits()
    lines = Page(browser, local, newest(local)["job"], "progress").text("#output pre").split("\n")
    assert lines[-3:] == ["epoch 1", "batch 9000", "done"]
    assert int(lines[0]) > 1 and lines[:-3] == [str(number) for number in range(int(lines[0]), 9001)]


def test_one_long_step_does_not_flatten_the_others(browser, local):
    record = local.directory / ".local/state/hvdrun" / write_long_record(local.directory, 1, 2)
    is_logarithmic = "return graphs.slice(0, 2).map((graph) => graph.getOption('logscale'))"
    Page(browser, local, record.name, "even")
    assert browser.execute_script(is_logarithmic) == [False, False]
    samples = record / "samples.jsonl"
    samples.write_text(samples.read_text().replace("[2500, 2500]", "[125, 125]", 1))
    Page(browser, local, record.name, "warm-up")
    assert browser.execute_script(is_logarithmic) == [True, True]
    assert browser.execute_script("return graphs[0].toPercentYCoord(graphs[0].getValue(1, 1))") < 0.9


def test_a_job_that_never_started(browser, local):
    local("-np", 1, "./missing").exits(127)
    page = Page(browser, local, newest(local)["job"], "unstarted")
    assert page.text(".cause").startswith("nothing was started") and page.shares() == {"Starting": 100}


@pytest.mark.parametrize(("hosts", "slots"), [(125, 8), (1000, 1)])
def test_a_week_of_1000_ranks_stays_under_5_mb(browser, local, hosts, slots):
    page = Page(browser, local, write_long_record(local.directory, hosts, slots), f"week-{hosts}")
    print(f"{hosts} hosts: {page.file.stat().st_size} bytes")
    assert page.file.stat().st_size < 5_000_000
    assert "rank 77 on" in page.text("#findings") and "168 stalls and 167 restarts" in page.text("header")
    assert all(page.has_drawn(chart) for chart in ("step", "busy", "memory", "gpu", "gpu_memory"))
    assert "median of 1000" in page.text("[data-chart=busy] .legend") and "rank 77 " in page.text("[data-chart=busy]")
    choice = page.find("[data-chart=busy] .controls input[type=text]")
    choice.send_keys("998-999")
    assert "rank 999 " in page.text("[data-chart=busy] .legend")
    page.check()
