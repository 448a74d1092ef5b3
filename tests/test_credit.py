import itertools

from hypothesis import given
from hypothesis import strategies as st

from qflock.learner.credit import Credit
from qflock.settings.schema import validate


def credit_for(lanes, chunk_length, window):
    settings = validate({"env": "", "envs_per_actor": lanes, "chunk_length": chunk_length, "window_steps": window})
    return Credit(settings, consumed=0)


@given(
    st.integers(1, 5),
    st.integers(1, 6),
    st.integers(0, 60),
    st.integers(1, 300),
    st.randoms(use_true_random=True),
)
def test_the_window_holds_and_the_run_ends_exactly(lanes, chunk_length, slack, total, random):
    credit, names, held, consumed = credit_for(lanes, chunk_length, lanes + slack), itertools.count(), {}, 0
    credit.limit = total
    while consumed < total:
        if not held or random.random() < 0.1:
            credit.join(name := next(names))
            held[name] = 0
        while grant := credit.grant():
            assert grant.position == consumed + sum(held.values())
            assert 0 < grant.steps <= lanes * chunk_length
            assert grant.steps % lanes == 0 or grant.position + grant.steps == total
            held[grant.subscription] += grant.steps
        assert 0 < sum(held.values()) <= lanes + slack  # Someone can always go on.

        name = random.choice([name for name in held if held[name]])
        if random.random() < 0.1:
            credit.leave(name)
            del held[name]
        else:
            steps = min(held[name], lanes * random.randint(1, chunk_length))
            credit.consume(name, steps)
            held[name] -= steps
            consumed += steps
    assert consumed == total
    assert credit.grant() is None


def test_actors_take_turns_in_a_window_of_one_chunk():
    credit, served = credit_for(lanes=2, chunk_length=4, window=8), []
    credit.limit = 48
    for name in range(3):
        credit.join(name)
    while grant := credit.grant():
        served.append(grant.subscription)
        credit.consume(grant.subscription, grant.steps)
    assert served == [0, 1, 2, 0, 1, 2]
