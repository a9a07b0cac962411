"""The manual says what is so."""

import re
import runpy
import subprocess

# What the snippets use without declaring it.
SNIPPET_CONTEXT = """
#include <hvd/hvd.hpp>
using Batch = std::span<const float>;
extern hvd::Session session;
extern hvd::Communicator& world;
extern std::vector<float> weights, gradient, values, activations;
extern std::vector<int> mine;
extern std::vector<Batch> batches;
extern Batch batch;
extern std::size_t size, samples, epochs, count;
extern struct Loader { void drop_prefetched(); } loader;
extern struct CUstream_st* stream;
extern float* on_device;
extern int rank;
extern std::size_t rows;
extern void* pointer;
extern std::string address;
struct MyRedisStore : hvd::Store {
  explicit MyRedisStore(std::string);
  void set(const std::string&, const std::string&) override;
  std::optional<std::string> get(const std::string&) override;
};
void* new_tensor(std::span<const std::size_t>);
int cudaSetDevice(int);
void load(Batch), train_on(Batch), evaluate(), mean_gradient(Batch, std::vector<float>&);
void train_on(hvd::Communicator&, const std::vector<std::size_t>&);
"""


def pages(source):
    return [source / "README.md", source / "CHANGELOG.md", *sorted(source.glob("docs/*.md"))]


def test_the_flag_reference_is_current(local, source):
    text = local("--help").exits().stdout.decode()
    assert max(map(len, text.splitlines())) <= 100
    assert f"```\n{text}```" in (source / "docs/flags.md").read_text(), "run scripts/update-flag-reference"


def test_the_chart_is_current(source):
    draw = runpy.run_path(source / "tests/benchmarks/chart.py")["draw"]
    page, chart = (source / "docs/performance.md").read_text(), (source / "docs/performance.svg").read_text()
    assert draw(page) == chart, "run scripts/benchmark chart"


def test_every_snippet_compiles(source, prefix):
    functions = []
    for page in pages(source):
        text = page.read_text()
        for found in re.finditer(r"```cpp\n(.*?)```", text, re.DOTALL):
            line = text.count("\n", 0, found.start(1)) + 1
            functions.append(f'void snippet_{len(functions)}() {{\n#line {line} "{page}"\n{found[1]}}}\n')
    assert len(functions) >= 7
    compiler = ["c++", "-std=c++20", "-fsyntax-only", "-Wall", "-Werror", f"-I{prefix}/include", "-x", "c++", "-"]
    subprocess.run(compiler, input=SNIPPET_CONTEXT + "".join(functions), text=True, check=True)


def test_every_link_leads_somewhere_in_an_install(prefix):
    for page in pages(prefix / "share/doc/hvdrun"):
        text = re.sub(r"```.*?```|`[^`\]]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_every_message_in_the_troubleshooting_page_exists(source):
    code = "".join(
        path.read_text()
        for part in ("common", "launcher", "worker_runtime")
        for path in (source / part).rglob("*")
        if path.suffix in (".cpp", ".hpp", ".sh")
    )
    rows = re.findall(r"^\| (`.*?) \|", (source / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    pieces = [piece.strip() for row in rows for quoted in re.findall("`(.*?)`", row) for piece in quoted.split("…")]
    assert len(pieces) > 30 and [piece for piece in pieces if piece not in code] == []


def test_the_stated_protocol_versions_are_those_of_the_code(source):
    page = (source / "docs/compatibility.md").read_text()
    for row, header in (
        ("Agent", "launcher/wire/messages.hpp"),
        ("Worker", "worker_runtime/protocol/worker_messages.hpp"),
    ):
        version = re.search(r"ProtocolVersion = (\d+)", (source / header).read_text())[1]
        assert f"| {row} protocol | {version} |" in page
