"""Random schedules compute the same bytes before and after their temporaries are laid out again."""

import random

import numpy as np

from tfcompile_py.ir import TensorType
from tfcompile_py.schedule.packing import Needs, pack
from tfcompile_py.schedule.steps import Buffer, Claimed, Copy, Fusion, Loop, Place, Schedule, Space

PORT, TEMPORARY = 0, 1
PLACES = {PORT: Place(Space.PORT, 0), TEMPORARY: Place(Space.TEMPORARY, 0)}
ROOM = 1024


def buffer(allocation, offset, nbytes):
    return Buffer(allocation, offset, TensorType((nbytes,), np.dtype(np.uint8)))


def part(rng, whole):
    skipped = rng.choice([0, 0, rng.randrange(whole.type.nbytes)])
    return buffer(whole.allocation, whole.offset + skipped, whole.type.nbytes - skipped)


def generate(rng):
    """As XLA does, a new tensor takes the first free place, and an update stays where its operand is."""
    feed, alive, steps, needs = buffer(PORT, 0, 64), [], [], {}
    for index in range(rng.randrange(2, 14)):
        operands = [part(rng, rng.choice(alive[-2:] or [feed])) for _ in range(rng.choice([1, 1, 2]))]
        kind = rng.choice(["kernel", "kernel", "kernel", "fusion", "copy", "update", "patch"])
        if alive and kind in ("update", "patch"):
            target = rng.choice(alive)
            if kind == "update":
                steps.append(Fusion("update", (), [feed, target], [target], None, None))
            else:
                target = part(rng, target)
                steps.append(Copy(buffer(PORT, 0, target.type.nbytes), target))
            continue
        start = min({*range(0, ROOM, 128)} - {each.offset for each in alive})
        result = buffer(TEMPORARY, start, operands[0].type.nbytes if kind == "copy" else rng.choice([16, 48, 100, 128]))
        if kind == "copy":
            steps.append(Copy(operands[0], result))
        elif kind == "fusion":
            steps.append(Fusion("fusion", (), operands, [result], None, None))
        else:
            steps.append(Claimed("kernel", (), operands, [result], None))
            needs[index] = Needs(rng.choice([0, 0, 64]), {0: rng.choice([1, 16, 17, 48, 200])})
        alive = [*(each for each in alive[-4:] if rng.random() < 0.5), result]
    steps += [Copy(each, buffer(PORT, 128 * index, each.type.nbytes)) for index, each in enumerate(alive, 1)]
    return Schedule(steps, PLACES, [], ROOM, 1, False), needs


def execute(schedule, needs, scratch):
    """A kernel reads its first operand as far behind its writes as its lead allows."""
    memory = {Space.PORT: bytearray(random.Random(0).randbytes(ROOM)), Space.TEMPORARY: bytearray(2 * ROOM)}

    def view(each):
        place = schedule.places[each.allocation]
        start = place.position + each.offset
        assert start >= 0
        assert place.space == Space.PORT or start + each.type.nbytes <= schedule.temporary_bytes
        return memoryview(memory[place.space])[start : start + each.type.nbytes]

    for index, step in enumerate(schedule.steps):
        if isinstance(step, Copy):
            view(step.destination)[:] = view(step.source)
            continue
        (first, *others), result = map(view, step.operands), view(step.results[0])
        others = [] if step.name == "update" else others
        need = needs.get(index, Needs(0, {0: ROOM}))
        for at in range(len(result) // 2 if step.name == "update" else len(result)):
            result[at] = 0xEE
            if need.scratch_bytes:
                memory[Space.TEMPORARY][scratch[index] : scratch[index] + need.scratch_bytes] = bytes(64)
            result[at] = (at + sum(first[max(at + 1 - need.leads[0], 0) :]) + sum(map(sum, others))) % 251
    return memory[Space.PORT]


def test_packing_keeps_every_result():
    packed_count = 0
    for seed in range(500):
        schedule, needs = generate(random.Random(seed))
        packed, scratch = pack(schedule, needs)
        assert execute(packed, needs, scratch) == execute(schedule, needs, dict.fromkeys(needs, ROOM)), seed
        packed_count += packed is not schedule
    assert packed_count > 350


def test_control_flow_keeps_its_layout():
    schedule = Schedule([Loop([], buffer(TEMPORARY, 0, 1), [], 3)], PLACES, [], ROOM, 1, False)
    assert pack(schedule, {}) == (schedule, {})
