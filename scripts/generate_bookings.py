#!/usr/bin/env python3
"""Writes the generated example data in inputs/: table bookings, and the fields that they hold."""

import csv
import random
from pathlib import Path

NAMES = "Anna Ben Carla David Elena Frank Grace Hugo Ivan Julia Karl Lena Marco Nina Oscar".split()
CITIES = "Berlin Boston Dublin Lisbon London Lyon Madrid Milan Oslo Paris Prague Vienna".split()
DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
NUMBERS = dict(enumerate("two three four five six seven eight nine".split(), start=2))
REQUESTS = [
    "Book a table for {guests} in {city} on {day}, under {name}.",
    "This is {name}. We are {guests} and would like dinner in {city} on {day}.",
    "On {day}, {name} needs a table in {city} for {guests}.",
    "Is there room for {guests} on {day}? {name} will be in {city}.",
    "{name} is visiting {city} and wants to eat out on {day} in a party of {guests}.",
]
VALIDATION_ROWS, TRAINING_ROWS = 64, 1200


def booking(draw: random.Random) -> tuple[str, str]:
    name, city, day = draw.choice(NAMES), draw.choice(CITIES), draw.choice(DAYS)
    guests = draw.choice(list(NUMBERS))
    request = draw.choice(REQUESTS).format(name=name, city=city, day=day, guests=NUMBERS[guests])
    return request, f"name: {name}; city: {city}; day: {day}; guests: {guests}"


def main() -> None:
    draw = random.Random(0)
    requests: dict[str, str] = {}  # By booking, so that none is in both files.
    while len(requests) < VALIDATION_ROWS + TRAINING_ROWS:
        request, fields = booking(draw)
        requests.setdefault(fields, request)
    rows = [(request, fields) for fields, request in requests.items()]
    inputs = Path(__file__).resolve().parent.parent / "inputs"
    for name, part in [("validation", rows[:VALIDATION_ROWS]), ("train", rows[VALIDATION_ROWS:])]:
        with (inputs / f"bookings-{name}.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([("request", "booking"), *part])


if __name__ == "__main__":
    main()
