"""`hookhost log` from a position, over many pages, and through a fault of the store."""

import json
import subprocess

from support import HOOKHOST, PATIENCE
from support.audit import command, make_calls, output


def test_after_lists_all_that_follows_a_position(store_location, config):
    config(f"[host]\nstore = '{store_location}'")
    ids = make_calls(*["look"] * 1100, store=store_location)
    text = output("log", "--json", "--after", -1)
    assert text == json.dumps(listed := json.loads(text), indent=2) + "\n"
    assert [record["id"] for record in listed] == ids
    assert json.loads(output("log", "--json", "--after", listed[9]["position"])) == listed[10:]
    assert json.loads(output("log", "--json", "--limit", 1050)) == listed[50:]
    assert output("log", "--after", listed[-1]["position"]) == "No calls match.\n"
    assert command("log", "--after", 0, "--limit", 5).returncode == 2
    done = command("log", "--follow", "--json", "--after", 5000)
    assert done.returncode == 2 and "restored or replaced" in done.stderr


def test_a_follower_resumes_and_outlives_a_database_restart(postgres, config):
    config(f"[host]\nstore = '{(store := postgres.new_store())}'")
    _, missed = make_calls("look", "look", store=store)
    args = [HOOKHOST, "log", "--follow", "--json", "--outcome", "ok", "--after", "2"]
    with subprocess.Popen(args, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["id"] == missed
            postgres.stop()
            try:
                assert b"to go on after position 4" in follower.stderr.readline()
            finally:
                postgres.start()
            new = make_calls("look", "look", store=store)
            assert [json.loads(follower.stdout.readline())["id"] for _ in new] == new
        finally:
            follower.terminate()
            follower.wait(PATIENCE)
