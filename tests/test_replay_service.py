"""The same tests for both logs, through a real gRPC server."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import redis

from log_client import LogClient, refusal, replay_service
from qflock.experience import codec
from qflock.experience.chunk import subscription_id
from qflock.rpc import client
from qflock.v1 import replay_pb2
from support import small_chunk

ABORTED = grpc.StatusCode.ABORTED


@pytest.fixture(params=["embedded", "redis"])
def log(request):
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    with replay_service(url) as peer, peer.channel() as channel:
        yield LogClient(channel)


def test_followers_get_every_chunk_in_order(log):
    assert log.open() == (1, (0, 0))
    early = log.follow()
    sent = [(1, n + 1, log.append(1, n % 2, n // 2)) for n in range(100)]
    assert list(itertools.islice(early, 100)) == sent
    assert list(itertools.islice(log.follow(1, 60), 40)) == sent[60:]


def test_a_repeated_chunk_is_kept_once(log):
    log.open()
    sent = [log.append(1, 0, sequence) for sequence in (0, 0, 1, 0, 1, 2)]
    assert list(itertools.islice(log.follow(), 3)) == [(1, 1, sent[0]), (1, 2, sent[2]), (1, 3, sent[5])]


def test_a_new_epoch_shuts_out_the_old_and_keeps_its_chunks(log):
    log.open()
    old = log.append(1, 0, 0)
    assert log.open() == (2, (1, 1))
    for stale in [(log.append, 1, 0, 1), (log.trim, 1, 1, 1), (log.close, 1), (log.seal, 1, 0)]:
        assert refusal(*stale) == ABORTED
    new = log.append(2, 0, 0)
    assert list(itertools.islice(log.follow(), 2)) == [(1, 1, old), (2, 1, new)]
    assert log.open(after_epoch=7) == (8, (2, 1))


def test_trimming_drops_entries_through_a_position(log):
    log.open()
    sent = [log.append(1, 0, sequence) for sequence in range(5)]
    log.trim(1, 1, 3)
    assert next(log.follow()) == (1, 4, sent[3])


def test_runs_do_not_see_each_other(log):
    other = LogClient(log.channel)
    log.open(), other.open()
    log.append(1, 0, 0)
    theirs = other.append(1, 5, 0)
    assert next(other.follow()) == (1, 1, theirs)


def test_a_damaged_chunk_is_refused_and_the_service_goes_on(log):
    log.open()
    damaged = codec.encode(small_chunk(subscription_id(1, 0), 0))[:-9]
    assert refusal(log.send, damaged) == grpc.StatusCode.INVALID_ARGUMENT
    sound = log.append(1, 0, 0)
    assert next(log.follow()) == (1, 1, sound)


@pytest.mark.parametrize("log", ["redis"], indirect=True)
def test_a_closed_log_expires_unless_it_is_opened_again(log, redis_url):
    log.open()
    log.append(1, 0, 0)
    with redis.from_url(redis_url) as client:
        keys = client.keys(f"*{log.run}*")
        log.close(1)
        assert [0 < client.ttl(key) <= 600 for key in keys] == [True, True]
        assert refusal(log.append, 1, 0, 1) == ABORTED  # A late chunk would put the expiry off.
        log.open()
        assert [6 < client.ttl(key) / 86_400 <= 7 for key in keys] == [True, True]


def test_nothing_follows_a_seal_and_no_chunk_is_skipped(log):
    log.open()
    sent = log.append(1, 0, 0)
    assert refusal(log.append, 1, 0, 2) == ABORTED
    log.seal(1, 0), log.seal(1, 0), log.seal(1, 1)
    assert refusal(log.append, 1, 0, 1) == refusal(log.append, 1, 1, 0) == ABORTED
    last = log.append(1, 2, 0)
    contents = [sent, subscription_id(1, 0), subscription_id(1, 1), last]
    assert [content for *_, content in itertools.islice(log.follow(), 4)] == contents


def test_only_the_learner_that_started_last_can_open_again(log):
    assert log.open(learner="old")[0] == 1
    following = log.follow()
    assert log.open(1, learner="old", first_epoch=1)[0] == 2
    assert refusal(next, following) == ABORTED
    assert log.open(learner="new")[0] == 3
    assert refusal(log.open, 2, "old", 1) == refusal(log.open, 99, "old", 1) == ABORTED
    assert log.open(learner="new")[0] == 4  # Its own first call, which had been given up for lost.
    assert log.open(4, learner="new", first_epoch=3)[0] == 5


def test_after_a_wipe_the_newer_learner_wins_whichever_comes_back_first(log):
    assert log.open(9, learner="old", first_epoch=2)[0] == 10
    assert log.open(5, learner="new", first_epoch=5)[0] == 11
    assert refusal(log.open, 10, "old", 2) == ABORTED


def test_hundreds_of_actors_can_append_at_once(log):
    log.open()
    with ThreadPoolExecutor(300) as actors:
        sent = set(actors.map(lambda actor: log.append(1, actor, 0), range(300)))
    assert {content for *_, content in itertools.islice(log.follow(), 300)} == sent


def test_among_chunks_that_come_together_only_the_wrong_ones_are_refused(log):
    def outcome(actor):
        return refusal(log.append, 1, actor, 1) if actor % 3 == 0 else log.append(1, actor, 0)

    log.open()
    with ThreadPoolExecutor(90) as actors:
        outcomes = list(actors.map(outcome, range(90)))
    assert outcomes[::3] == [ABORTED] * 30
    assert {content for *_, content in itertools.islice(log.follow(), 60)} == set(outcomes) - {ABORTED}


def request_for(log, sequence):
    return replay_pb2.AppendRequest(run=log.run, chunk=codec.encode(small_chunk(subscription_id(1, 0), sequence)))


def test_a_dialogue_outlasts_a_refusal_and_its_streams_deadline(log, monkeypatch):
    monkeypatch.setattr(client, "CALL_SECONDS", 0.75)
    log.open()
    dialogue = client.Dialogue(log.stub.Append)
    assert refusal(dialogue.ask, request_for(log, 1)) == ABORTED
    for sequence, pause in enumerate([0, 1.6, 0]):
        dialogue.ask(request_for(log, sequence))
        time.sleep(pause)
    dialogue.close()
    assert [number for _, number, _ in itertools.islice(log.follow(), 3)] == [1, 2, 3]


def test_a_service_that_is_stopped_amid_appends_logs_no_error(redis_url, caplog):
    def send(log, actor):
        chunks = (codec.encode(small_chunk(subscription_id(1, actor), sequence)) for sequence in itertools.count())
        list(log.stub.Append((replay_pb2.AppendRequest(run=log.run, chunk=data) for data in chunks), 30))

    for _ in range(3):  # What one leaves undone may only fail in the next.
        with ThreadPoolExecutor(96) as actors, replay_service(redis_url) as peer:
            log = LogClient(peer.channel())
            log.open()
            actors.map(send, itertools.repeat(log), range(96))
            next(log.follow(1, 100))
    assert not caplog.text


def test_one_chunk_can_be_sent_as_a_plain_call(log):
    log.open()
    request = request_for(log, 0)
    log.channel.unary_unary("/qflock.v1.ReplayService/Append")(request.SerializeToString(), 30)
    assert next(log.follow()) == (1, 1, request.chunk)


@pytest.mark.parametrize("name", ["", "a}:log", "x" * 65, "a b"])
def test_a_runs_name_cannot_reach_into_other_keys(log, name):
    log.run = name
    assert refusal(log.open) == grpc.StatusCode.INVALID_ARGUMENT
