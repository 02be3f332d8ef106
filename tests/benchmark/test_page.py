"""The leaderboards' page, in a browser."""

from shiftbench.benchmark.commands.leaderboard import update
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import standings
from tests.browsing import opened
from tests.records import record

RESNET = "resnet50.tv_in1k"


def column(section, number):
    return section.locator(f"tbody td:nth-child({number})").all_inner_texts()


def test_filters_sorting_plots_and_commands():
    wanted = ("universal", "office31", "dance", "frozen", RESNET, "paper")
    [board] = standings(
        r for r in committed.read()[0] if tuple(dict(r.run.board).values()) == wanted
    )
    names = [row.name for row in board.rows]
    with opened(committed.FOLDER / "index.html") as page:
        for name, value in ("setting", "universal"), ("dataset", "office31"), ("backbone", RESNET):
            page.select_option(f"[name={name}]", value)
        ours, theirs = page.locator("section.ours"), page.locator("section.published")
        assert (ours.count(), theirs.count()) == (1, 1)
        assert column(ours, 2) == names
        figure = board.rows[0].means["h_score"]
        assert column(ours, 3)[0] == f"{figure.mean:.1f} ±{figure.interval:.1f}"
        assert "glc †" in column(theirs, 1)
        assert ours.locator("svg").count() == 2
        assert ours.locator("circle").count() == 2 * len(names)

        for rising in (False, True):
            ours.get_by_role("button", name="s/run").click()
            by_time = sorted(board.rows, key=lambda row: row.seconds, reverse=not rising)
            assert column(ours, 2) == [row.name for row in by_time]

        page.select_option("[name=metric]", "unk")
        cell = ours.locator("tbody tr").first.locator("td").nth(6)
        unk = board.rows[0].by_metric["unk"]["amazon", "dslr"]
        assert cell.inner_text().startswith(f"{unk.mean:.1f}")
        cell.locator("button").click()
        assert f"--method {names[0]} " in ours.locator("pre").inner_text()
        assert ours.locator("pre").inner_text().endswith("--pairs amazon:dslr")

        page.select_option("[name=track]", "finetune")
        assert ours.count() == 0
        page.select_option("[name=dataset]", "visda")
        assert "shiftbench data get visda" in theirs.inner_text()


def test_names_stay_text(tmp_path):
    names = ["</script><script>alert(1)</script>", "<img src=x>", "a|b_%", "=1+1", "<!--"]
    cells = [
        record(name, ("<b>", "'"), 0, 90 - i, dataset="<script>") for i, name in enumerate(names)
    ]
    committed.add(tmp_path, cells)
    update(tmp_path)
    with opened(tmp_path / "index.html") as page:
        assert column(page, 2) == names
        assert page.locator("h2").inner_text().startswith("<script>, ")
        assert page.locator("img, b").count() == 0
