# SPDX-License-Identifier: GPL-2.0
"""Make a long recording by repeating the guest samples of a real one."""

import struct
from itertools import cycle, islice
from pathlib import Path

SAMPLE, FINISHED_ROUND = 9, 68
IN_GUEST = (4, 5)
IP, TID, TIME, ADDR, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID = (1 << n for n in (0, 1, 2, 3, 5, 6, 7, 8, 9))
IDENTIFIER, CGROUP, GUEST = 1 << 16, 1 << 21, 7 << 25
BEFORE_CHAIN = IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID | CPU | PERIOD
ROUND = 1000  # samples between two flushes of the buffers


class Recording:
    def __init__(self, path: Path) -> None:
        self.data = path.read_bytes()
        attrs, _, self.start, size = struct.unpack_from("<4Q", self.data, 24)
        self.end = self.start + size
        self.type: int = struct.unpack_from("<Q", self.data, attrs + 24)[0]
        if self.type & ~(BEFORE_CHAIN | CALLCHAIN | CGROUP | GUEST):
            raise SystemExit(f"{path}: cannot repeat samples of type {self.type:#x}")
        self.samples: list[bytes] = []
        self.others: list[bytes] = []
        at = self.start
        while at < self.end:
            kind, misc, size = struct.unpack_from("<IHH", self.data, at)
            if kind != SAMPLE:
                self.others.append(self.data[at:at + size])
            elif misc & 7 in IN_GUEST:
                self.samples.append(self.data[at:at + size])
            at += size

    def offset(self, fields: int) -> int:
        return 8 + 8 * (self.type & fields).bit_count()

    def vm_id_offset(self, sample: bytes) -> int:
        entries: int = struct.unpack_from("<Q", sample, self.offset(BEFORE_CHAIN))[0]
        return self.offset(BEFORE_CHAIN | CALLCHAIN | CGROUP) + 8 * entries + 8 + 16

    def repeat(self, path: Path, count: int, vms: int = 1) -> Path:
        """Write count samples, dealt out to as many VMs in turn."""
        time_at = self.offset(IDENTIFIER | IP | TID)
        time = struct.unpack_from("<Q", self.samples[-1], time_at)[0] + 10**9
        with path.open("wb") as out:
            out.write(self.data[:self.start] + b"".join(self.others))
            for index, original in enumerate(islice(cycle(self.samples), count)):
                sample = bytearray(original)
                struct.pack_into("<Q", sample, time_at, time + index * 250000)
                if index % vms:
                    struct.pack_into("<Q", sample, self.vm_id_offset(original), 1000 + index % vms)
                out.write(sample)
                if index % ROUND == ROUND - 1:
                    out.write(struct.pack("<IHH", FINISHED_ROUND, 0, 8))

            # The features follow the data, behind a table of their offsets.
            growth = out.tell() - self.end
            features = bytearray(self.data[self.end:])
            for index in range(int.from_bytes(self.data[72:104], "little").bit_count()):
                struct.pack_into("<Q", features, 16 * index,
                                 struct.unpack_from("<Q", features, 16 * index)[0] + growth)
            out.write(features)
            out.seek(48)
            out.write(struct.pack("<Q", self.end - self.start + growth))
        return path
