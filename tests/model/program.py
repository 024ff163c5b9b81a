"""Running one random program."""

import re

from model.memory import RAGGED
from model.reads import READS, create
from model.world import World
from model.writes import ORDER_FREE, WRITES

STEPS = READS | WRITES


def _take(step, world, live):
    has_parts = any("parts" in other.traits for other in world.pool)
    try:
        step(world, live)
    except (ValueError, RuntimeError) as error:
        # Rows that have become plain arrays do not mix with nested tensors, and do not join with
        # rows of another length. Nothing may change.
        refusals = rf"nested.tensor|Cannot join entry .*'{RAGGED}'\)?: it has shape"
        if not (has_parts and re.search(refusals, str(error))):
            raise


def run_program(lib, seed, folder, length=40):
    """Take random steps, and compare every live container with the model after each."""
    world = World(lib, seed, folder)
    try:
        create(world, None)
        for step in world.random.choices([*STEPS], [*STEPS.values()], k=length):
            if not world.pool:
                create(world, None)
            live = world.random.choice(world.pool)
            if step in READS or step in ORDER_FREE or not world.memory.overlaps_itself(live.cells):
                _take(step, world, live)
                world.check_all()
    except Exception as error:
        error.add_note("\n".join([f"The program of seed {seed}:", *world.log]))
        raise
