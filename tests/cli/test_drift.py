import json
from pathlib import Path

import pytest

import sketchcore as sc
from tests.service.servers import served
from tests.storage.batches import day, rows, spec


def save_days(folder, days, change=lambda table: table, seed=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for at in days:
        sc.sketch(change(rows(seed + at, 200)), spec()).save(
            f"{folder}/t-{day(at):%Y-%m-%d}.sketch"
        )


def test_a_folder_exits_with_3_on_an_alarm_and_gives_the_reason(shell):
    save_days("days", [*range(8), 10])
    save_days("days", [8], lambda table: table.assign(y=3))
    assert shell._run("drift days --reference ..2024-01-08", []) == 3
    assert shell.out.splitlines()[0] == "Alarm: 2 of 4 windows checked."
    assert shell.out.splitlines()[1].startswith(
        "2024-01-09  `y`: every value is 3, where the median"
    )
    assert shell.out.splitlines()[-1] == "2024-01-10  No rows, usually 200"
    assert shell("drift days --last 7 --latest 1") == "No alarm: 0 of 1 windows checked.\n"
    assert shell._run("drift days --last 7 --latest 1 --end now", []) == 3
    history = shell.json("drift days --last 7 --columns x --start 2024-01-09 --end 2024-01-10")
    assert {series["column"] for series in history["series"]} == {"x", None}
    assert "error" in shell("drift days --last 7 --latest 1 --prediction x --label y")


def test_subfolders_are_sites(shell):
    for seed, site in enumerate("abcdef"):
        save_days(f"days/{site}", [0], lambda t, site=site: t * (1000 if site == "e" else 1), seed)
    assert shell._run("drift days --peers --json", []) == 3
    assert [w["member"] for w in json.loads(shell.out)["windows"] if w["alarm"]] == ["e"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("drift days", "give one of --reference"),
        ("drift days --reference 2024", "START..END"),
        ("drift days --last 7 --start Monday", "not a time"),
        ("drift days --last 7 --start 2030-01-01", "no window in this time"),
        ("drift days --reference ..2020-01-01", "Widen the reference"),
        ("drift days --last 7 --period hour", "cannot be shorter"),
        ("drift days --last 7 --sites north", 'no subfolder "north"'),
        ("drift days --peers", "--by group"),
        ("drift absent --last 7", "not a folder"),
        ("drift . --last 7", "no date in its name"),
    ],
)
def test_refusals_name_the_cause(shell, line, message):
    save_days("days", range(2))
    sc.sketch(rows(0), spec()).save("undated.sketch")
    assert message in shell.refusal(line)


def test_a_service_is_checked_and_keeps_monitors(shell, tmp_path):
    with served(tmp_path / "store") as service:
        pool, url = service.client.create("trips", spec()), f"{service.url}/v1/collections/trips"
        for at in range(8):
            pool.push(rows(at, 200 if at < 7 else 20), site="a", start=day(at))
        assert shell._run(f"drift {url} --last 7 --latest 1", []) == 3
        assert shell.out.splitlines()[1] == "2024-01-08  20 rows, usually 200"
        assert shell(f"drift {url}?end=2024-01-08 --last 5").startswith("No alarm: 0 of 2")
        halves = shell.json(f"compare {url}?end=2024-01-04 {url}?start=2024-01-04")
        assert (halves["counts"], halves["drift"]) == ([600, 820], False)
        saved = shell.json(f"monitor save {url} daily --reference ..2024-01-08 --end 2024-01-09")
        assert (saved["open_alarms"], shell.json(f"monitor list {url}")) == (1, [saved])
        assert "20 rows, usually 200" in shell(f"monitor history {url} daily")
        (alarm,) = shell.json(f"alarm list {url}")
        shell(f"alarm acknowledge {url} {alarm['id']}")
        assert shell.json(f"alarm list {url}") == []
        assert "acknowledged" in shell(f"alarm list {url} --state all")
        edited = shell.json(f"monitor edit {url} daily --level 0.02 --sites a")["settings"]
        assert edited == saved["settings"] | {
            "level": 0.02,
            "select": saved["settings"]["select"] | {"sites": ["a"]},
            "reference": saved["settings"]["reference"] | {"sites": ["a"]},
        }
        moving = shell.json(f"monitor edit {url} daily --last 5")["settings"]
        assert moving == edited | {"last": 5, "reference": None}
        normal = shell.json(f"monitor normal {url} daily --start 2024-01-02")["settings"]
        assert normal == moving | {"since": "2024-01-02T00:00:00Z"}
        assert 'no monitor "dayly"' in shell.refusal(f"monitor edit {url} dayly --last 5")
        shell(f"monitor delete {url} daily")
        assert 'no monitor "daily"' in shell.refusal(f"alarm list {url} --monitor daily")
