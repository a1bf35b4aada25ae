"""Saved monitors, through a real service and a listener on loopback that the test starts."""

import base64
import hashlib
import hmac
import json
import threading
import uuid
import zipfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import MonitorSettings, Store
from sketchcore_service import Client, Selection, ServiceError, Settings
from sketchcore_service.server import watching
from sketchcore_service.server.monitoring import Metrics
from sketchcore_service.server.webhooks import Webhooks
from tests.service.servers import eventually, refusal, served
from tests.storage.batches import day, rows, spec

SECRET = "a secret"
WEEK = Selection(end=day(7))


@contextmanager
def listening(statuses=()):
    """Give a URL and the requests that it gets. It answers with `statuses`, and then with 200.

    What follows a space in a status is its Retry-After.
    """
    received, statuses = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append((self.path, dict(self.headers), body))
            status, _, wait = str(statuses.pop(0) if statuses else 200).partition(" ")
            self.send_response(int(status))
            self.send_header("retry-after", wait)
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", received
        server.shutdown()


def hooked(store, url):
    return served(store, webhook=[f"ops={url}"], webhook_secret=SECRET, monitor_seconds=0.1)


def push_days(pool, days, site="a", change=lambda table: table, count=200):
    for at in days:
        table = change(
            rows(int(hashlib.sha256(f"{site}{at}{count}".encode()).hexdigest(), 16), count)
        )
        pool.push(sc.sketch(table, pool.spec), site=site, start=day(at), end=day(at + 1))


def days_of(days, shifted=(), zone="UTC"):
    return pd.concat(
        rows(at, 200)
        .assign(at=day(at).replace(tzinfo=ZoneInfo(zone)))
        .eval(f"y = y + {5 * (at in shifted)}")
        for at in days
    )


def stuck(table):
    return table.assign(y=3)


def first_reasons(history):
    found = (w for w in history.windows if w.alarm)
    return {((w.start - day(0)).days, w.member): w.reasons[0].check for w in found}


def test_a_day_of_nulls_and_a_day_with_no_rows_are_listed_and_alarm(pool):
    table = pd.concat(rows(at, 200).assign(at=day(at)) for at in [*range(8), 9, 10])
    table.loc[table["at"] == day(9), "x"] = np.nan
    pool.push(table, site="a", time_column="at")
    history = pool.drift(WEEK, select=Selection(start=day(7), end=day(12)))
    assert [[reason.message for reason in window.reasons] for window in history.windows] == [
        [],
        ["No rows, usually 200"],
        ["`x`: 100% missing, usually 0%"],
        [],
        ["No rows, usually 200"],
    ]
    assert (history.windows[2].count, history.windows[2].skipped) == (200, 0)


def test_every_kind_of_reference_and_a_sites_own_view(tmp_path):
    with served(tmp_path) as service:
        pool = service.client.create("pool", spec())
        for site in "abcdef":
            push_days(pool, range(7), site, count=100 + 200 * (site == "a"))
            push_days(
                pool, [7], site, stuck if site == "c" else lambda t: t, 100 + 200 * (site == "a")
            )
        last_day = Selection(start=day(7))
        for options in (
            {"peers": True},
            {"last": 7, "by": "site"},
            {"reference": WEEK, "by": "site"},
        ):
            history = pool.drift(select=last_day, **options)
            assert (len(history.windows), first_reasons(history)) == (6, {(7, "c"): "stuck"})
        # Another site's volume says nothing of this one's.
        assert not first_reasons(pool.drift(Selection(sites="b"), select=Selection(sites="a")))
        with pytest.warns(sc.SketchWarning, match="cannot fire"):
            pool.drift(same="weekday")
        pool.save_monitor("peers", peers=True, select=Selection(end=day(8)))
        (alarm,) = pool.alarms()

        tokens = Store(tmp_path).tokens
        site, reader = tokens.create("site", collection="pool", site="c"), tokens.create("reader")
        with Client(service.url, site[0]) as theirs, Client(service.url, reader[0]) as readers:
            own, read = theirs.collection("pool"), readers.collection("pool")
            assert first_reasons(own.drift(last=7, select=Selection(sites="c"))) == {
                (7, None): "stuck"
            }
            assert read.alarms() == [alarm]
            for forbidden in (
                lambda: own.drift(peers=True),
                lambda: own.drift(Selection(exclude_sites="c"), select=Selection(sites="c")),
                own.monitors,
                own.alarms,
                lambda: own.monitor_history("peers"),
                lambda: own.save_monitor("mine", last=7, select=Selection(sites="c")),
                lambda: read.acknowledge(alarm.id),
                lambda: read.delete_monitor("peers"),
            ):
                with pytest.raises(ServiceError) as refused:
                    forbidden()
                assert refused.value.status == 403


def test_an_alarm_is_signed_retried_resolved_by_late_rows_and_kept_over_a_restart(tmp_path):
    with listening([500, 307]) as (url, received):
        with hooked(tmp_path, url) as service:
            pool = service.client.create("<!here> trips", spec())
            pool.save_monitor("daily", reference=WEEK, select=Selection(end=day(9)))
            pool.push(days_of(range(7)), site="a", time_column="at")
            # The stream has stopped: two windows alarm, and one notice says so.
            eventually(lambda: pool.monitors()[0].open_alarms == 2)
            assert pool.monitors()[0].checked_until == day(9)
            eventually(lambda: len(received) == 3 and not pool.monitors()[0].unsent)
            assert {path for path, _, _ in received} == {"/hook"}
            assert len({(headers["webhook-id"], body) for _, headers, body in received}) == 1
            _, headers, body = received[-1]
            signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
            signature = base64.b64encode(hmac.digest(SECRET.encode(), signed, "sha256")).decode()
            assert headers["webhook-signature"] == f"v1,{signature}"
            assert json.loads(body)["text"] == (
                "Alarm: &lt;!here&gt; trips / daily, 2024-01-08 (UTC)\n• No rows, usually 200"
            )

            push_days(pool, [7])
            push_days(pool, [8], change=stuck)
            eventually(lambda: len(received) == 5)
            later = {
                json.loads(body)["type"]: json.loads(body)["alarm"] for *_, body in received[3:]
            }
            assert later["alarm.resolved"]["id"] == json.loads(body)["alarm"]["id"]
            assert later["alarm.raised"]["reasons"][0]["column"] == "y"
            metrics = f"{service.url}/metrics"
            eventually(lambda: "sketchcore_open_alarms 1.0" in service.http.get(metrics).text)
            assert not {"daily", "trips", "ops"} & set(service.http.get(metrics).text.split('"'))
            (alarm,) = pool.alarms(state="open")
            assert pool.acknowledge(alarm.id).state == "acknowledged"
            eventually(lambda: "sketchcore_open_alarms 0.0" in service.http.get(metrics).text)
            before = pool.alarms()

        with hooked(tmp_path, url) as service:
            pool = service.client.collection("<!here> trips")
            pool.save_monitor("daily", reference=WEEK, select=Selection(end=day(9)), level=0.02)
            assert [(a.id, a.state) for a in pool.alarms()] == [(a.id, a.state) for a in before]
            history = pool.monitor_history("daily", start=day(7))
            assert first_reasons(history) == {(8, None): "stuck"}
            assert (pool.monitors()[0].unsent, len(received)) == (0, 5)
            assert Store(tmp_path).verify() == []
            pool.retract_site("a")
            eventually(lambda: not pool.alarms())
            pool.delete_monitor("daily")
            assert pool.monitors() == []
    assert not any(
        url.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()
    )


def test_processes_that_share_a_store_send_each_alarm_once(tmp_path):
    with listening() as (url, received), hooked(tmp_path, url) as one, hooked(tmp_path, url) as two:
        pool = one.client.create("trips", spec())
        for name, notify in (("told", None), ("quiet", [])):
            pool.save_monitor(name, reference=WEEK, select=Selection(end=day(13)), notify=notify)
        table = pd.concat(rows(at, 200).assign(at=day(at)) for at in range(13))
        table.loc[table["at"] >= day(7), "y"] = 3
        pool.push(table, site="a", time_column="at")
        other = two.client.collection("trips")
        eventually(lambda: [(m.open_alarms, m.unsent) for m in other.monitors()] == [(6, 0)] * 2)
        assert [json.loads(body)["alarm"]["id"] for *_, body in received] == [
            alarm.id for alarm in reversed(other.alarms("told"))
        ]


def test_a_window_is_evaluated_only_once_it_closes(pool):
    today = (pd.Timestamp.now("UTC") - day(0)).days
    push_days(pool, range(today - 8, today - 1))
    push_days(pool, [today - 1, today], change=stuck)
    assert pool.save_monitor("daily", last=7, delay_seconds=2 * 86_400).open_alarms == 0
    assert pool.save_monitor("daily", last=7, delay_seconds=0).checked_until == day(today)
    assert [alarm.start for alarm in pool.alarms()] == [day(today - 1)]


def test_a_monitor_that_could_never_work_is_refused_and_one_that_cannot_yet_says_so(service, pool):
    path = f"/collections/{pool.name}/monitors/daily"
    for body, message in (
        ({"last": 7, "notify": ["ops"]}, 'no webhook "ops"'),
        ({"last": 7, "webhook": f"{service.url}/healthz"}, "webhook"),
        ({"last": 7, "columns": ["z"]}, 'no column "z"'),
        ({"last": 7, "by": "group"}, "no groups"),
        ({"last": 2}, "at least 5"),
        ({"same": "hour"}, "too long"),
        ({"last": 7, "zone": "Nowhere"}, "not a time zone"),
        ({"last": 7, "model": {"task": "kmeans", "columns": ["z"], "centers": [[0]]}}, '"z"'),
        ({}, "give one of reference"),
    ):
        status, detail = refusal(service.http.put(path, json=body))
        assert (status, message in detail) == (422, True), detail
    assert refusal(service.http.get(path))[0] == 404
    assert pool.save_monitor("daily", last=7).checked_until is None
    push_days(pool, range(3))
    with pytest.warns(sc.SketchWarning, match="cannot fire"):
        assert "cannot fire" in pool.save_monitor("daily", reference=WEEK).warnings[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"webhook": ["ops=http://127.0.0.1/token"]}, "needs webhook_secret"),
        ({"webhook": ["ops=file:///token"], "webhook_secret": "s"}, "NAME=URL"),
        ({"webhook": ["http://127.0.0.1/token"] * 2, "webhook_secret": "s"}, "two webhooks"),
        (
            {"webhook": ["a=http://127.0.0.1/token", "b=http://127.0.0.1/"], "webhook_secret": "s"},
            "its own",
        ),
    ],
)
def test_a_bad_webhook_is_refused_without_being_quoted(settings, message):
    with pytest.raises(sc.SketchError, match=message) as refused:
        Settings(store="store", **settings)
    assert "token" not in str(refused.value)


def test_groups_are_selected_or_checked_apart(service):
    pool = service.client.create(uuid.uuid4().hex, spec(by="kind"))
    push_days(pool, range(7), change=lambda table: table.assign(kind=["p", "q"] * 100))
    push_days(pool, [7], change=lambda table: table.assign(kind="p"), count=100)
    assert first_reasons(pool.drift(last=7, by="group")) == {(7, "q"): "empty"}
    assert first_reasons(pool.drift(last=7, select=Selection(groups="q"))) == {(7, None): "empty"}
    with pytest.raises(ServiceError, match='no group "r"'):
        pool.drift(last=7, select=Selection(groups="r"))


TODAY = (pd.Timestamp.now("UTC") - day(0)).days


def test_saving_and_editing_list_the_past_and_send_only_what_follows(tmp_path):
    with listening() as (url, received), hooked(tmp_path, url) as service:
        pool = service.client.create("trips", spec())
        pool.push(days_of(range(16), range(8, 16)), site="a", time_column="at")
        saved = pool.save_monitor(
            "daily", reference=WEEK, select=Selection(end=day(17)), level=0.02
        )
        assert (saved.open_alarms, saved.unsent) == (9, 0)
        edited = pool.edit_monitor("daily", reference=Selection(start=day(8), end=day(16)))
        assert (edited.open_alarms, edited.unsent, edited.settings.level) == (9, 0, 0.02)
        assert {alarm.start for alarm in pool.alarms(state="open")} == set(
            map(day, [*range(8), 16])
        )
        assert pool.edit_monitor("daily", level=None).settings.level == 0.01
        pool.push(stuck(days_of([16])), site="b", time_column="at")
        eventually(lambda: received and not pool.monitors()[0].unsent)
        assert [json.loads(body)["alarm"]["start"][:10] for *_, body in received] == ["2024-01-17"]
        for changes, message in (({"lats": 7}, "lats"), ({"reference": None}, "give one of")):
            with pytest.raises(ServiceError, match=message):
                pool.edit_monitor("daily", **changes)


@pytest.mark.parametrize("settings", [{"reference": Selection(end=day(TODAY - 12))}, {"last": 28}])
def test_a_new_normal_resolves_its_alarms_keeps_earlier_ones_and_the_old_normal_alarms(
    pool, settings
):
    odd, change = TODAY - 12, TODAY - 9
    table = days_of(range(TODAY - 20, TODAY - 2), range(change, TODAY))
    table.loc[table["at"] == day(odd), "x"] = np.nan
    pool.push(table, site="a", time_column="at")
    # The last two days are not yet due.
    pool.save_monitor("daily", delay_seconds=2 * 86_400, **settings)
    assert {day(odd), day(change)} <= {alarm.start for alarm in pool.alarms(state="open")}
    assert pool.accept_normal("daily", start=day(change)).can_fire
    assert [alarm.start for alarm in pool.alarms(state="open")] == [day(odd)]
    pool.push(days_of([TODAY - 2, TODAY - 1], [TODAY - 2]), site="a", time_column="at")
    pool.edit_monitor("daily", delay_seconds=0)
    assert [alarm.start for alarm in pool.alarms(state="open")] == [day(TODAY - 1), day(odd)]
    with pytest.raises(ServiceError, match="no closed window"):
        pool.accept_normal("daily", start=day(TODAY + 1))


def test_a_monitor_says_whether_it_can_fire(pool):
    assert not pool.save_monitor("daily", last=7, delay_seconds=0).can_fire
    pool.push(days_of(range(TODAY - 8, TODAY)), site="a", time_column="at")
    assert pool.edit_monitor("daily", last=6).can_fire
    assert not pool.edit_monitor("daily", select=Selection(end=day(TODAY))).can_fire
    assert not pool.edit_monitor("daily", select=None, reference=Selection()).can_fire
    with pytest.warns(sc.SketchWarning, match="cannot fire"):
        assert not pool.edit_monitor("daily", same="weekday").can_fire


def test_a_table_with_no_time_is_in_no_window(pool):
    pool.push(stuck(rows(99, 900)), site="a")
    pool.push(days_of(range(TODAY - 7, TODAY + 1)), site="a", time_column="at")
    with pytest.warns(sc.SketchWarning, match="1 contribution.* no time"):
        history = pool.drift(last=7)
    assert [(window.count, window.alarm) for window in history.windows] == [(200, False)] * 8
    assert history.windows[-1].reference == [(day(TODAY - 7), day(TODAY))]


def test_windows_that_overlap_count_once(service, pool):
    pool.push(days_of(range(8)), site="a", time_column="at")
    windows = [[day(at).isoformat() for at in ends] for ends in ((6, 7), (0, 3), (1, 2), (2, 4))]
    sides = {"first": {"windows": windows}, "second": {"start": day(7).isoformat()}}
    answer = service.http.post(f"/collections/{pool.name}/compare", json=sides)
    assert answer.json()["counts"] == [1000, 200]


def with_notices(store, names, zone="UTC"):
    """Return a collection in which two days' notices wait for each of the webhooks."""
    Store(store).create("trips", spec())
    collection, starts = Store(store).collection("trips"), pd.date_range("2024", periods=9, tz=zone)
    select, reference = Selection(end=starts[8]), Selection(end=starts[6])
    collection.monitors.save(
        "daily", MonitorSettings(select=select, reference=reference, zone=zone)
    )
    watching.evaluate(collection, collection.monitors.get("daily"), names)
    for at in range(8):
        sketch = sc.sketch(rows(at, 200) if at < 6 else stuck(rows(at, 200)), spec())
        collection.add("a", sketch, start=starts[at], end=starts[at + 1])
    watching.evaluate(collection, collection.monitors.get("daily"), names)
    return collection


def sender(secret=SECRET, **urls):
    hooks = [f"{name}={url}" for name, url in urls.items()]
    return Webhooks(Settings(store="store", webhook=hooks, webhook_secret=secret), Metrics())


def test_a_refused_notice_holds_up_no_other_and_days_are_named_in_their_zone(tmp_path):
    collection = with_notices(tmp_path, ["ops"], "Asia/Tokyo")
    with listening([400]) as (url, received):
        for _ in range(2):
            sender(ops=url).send_due(collection, "ops")
    assert [json.loads(body)["text"].splitlines()[0] for *_, body in received[:2]] == [
        f"Alarm: trips / daily, 2024-01-0{at} (Asia/Tokyo)" for at in (7, 8)
    ]


@pytest.mark.parametrize("answer", ["429 600", "503 {date}", "410"])
def test_an_endpoint_that_asks_for_a_pause_or_is_gone_is_left_alone(tmp_path, answer):
    collection, other = (with_notices(tmp_path / name, ["ops"]) for name in "ab")
    date = format_datetime(datetime.now(UTC) + timedelta(minutes=10), usegmt=True)
    with listening([answer.format(date=date)]) as (url, received):
        hooks = sender(ops=url)
        for each in (collection, collection, other):
            hooks.send_due(each, "ops")
        assert (len(received), hooks.gone) == (1, ["ops"] * (answer == "410"))
        # A pause outlasts the process. A new start may have brought a new address.
        sender(ops=url).send_due(collection, "ops")
        assert (len(received) > 1) == (answer == "410")


def test_each_webhook_is_signed_with_its_own_secret(tmp_path):
    collection, keys = with_notices(tmp_path, ["a", "b"]), {"/hook/a": b"one", "/hook/b": b"four"}
    with listening() as (url, received):
        hooks = sender("a=one b=whsec_Zm91cg==", a=f"{url}/a", b=f"{url}/b")
        for name in hooks.names:
            hooks.send_due(collection, name)
    assert len(received) == 4
    for path, headers, body in received:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(keys[path], signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"


def test_a_stored_ledger_of_monitors_opens(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("monitors-v1.zip")) as archive:
        archive.extractall(tmp_path)
    monitors = Store(tmp_path).collection("trips").monitors
    (monitor,), (alarm,) = monitors.all(), monitors.alarms()
    assert (monitor.name, monitor.settings.last, monitor.unsent) == ("daily", 5, 1)
    assert (alarm.start, alarm.state, alarm.reasons[0].check) == (day(5), "acknowledged", "empty")
    assert Store(tmp_path).verify() == []
    watching.evaluate(Store(tmp_path).collection("trips"), monitor, ["ops"])
    (now,) = Store(tmp_path).collection("trips").monitors.all()
    assert (now.is_caught_up, now.open_alarms, now.unsent) == (True, 0, 1)
