"""Short messages between ranks, on a communicator that is never revoked. Nothing here waits for a peer."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

_LOOKS = 4  # one look runs MPI's progress once, which need not empty its queues


class Mail:
    """Ranks go by their numbers in MPI_COMM_WORLD."""

    def __init__(self, mpi: Any, communicator: Any, tolerant: bool) -> None:
        self._mpi, self._communicator, self._tolerant = mpi, communicator, tolerant
        self._world = mpi.COMM_WORLD.Get_group()
        self._ranks = self._in_world(communicator.Get_group())
        self._places = {rank: place for place, rank in enumerate(self._ranks)}
        self._sending: list[Any] = []
        self._failures = 0
        self.dead = set(range(self._world.size)) - set(self._ranks)

    def send(self, ranks: Iterable[int], *message: object) -> None:
        """A message must stay under MPI's eager limit, or receiving it would wait for its sender."""
        data = json.dumps(message, ensure_ascii=False).encode(errors="surrogatepass")
        self._sending = [request for request in self._sending if not self._is_over(request)]
        for rank in ranks:
            if rank not in self.dead and self._places[rank] != self._communicator.rank:
                with contextlib.suppress(self._mpi.Exception):  # it has just died
                    self._sending.append(self._communicator.Isend(data, self._places[rank]))

    def receive(self) -> Iterator[tuple[int, list[Any]]]:
        """All that has come, each with its sender. It brings `dead` up to date too."""
        status, looks = self._mpi.Status(), 0
        while looks < _LOOKS:
            looks += 1
            self._count_the_dead()
            try:
                if not (message := self._communicator.Improbe(status=status)):
                    continue
                data, sender = bytearray(status.Get_count()), self._ranks[status.source]
                message.Recv(data)
            except self._mpi.Exception:  # a death that is not counted yet
                continue
            looks = 0
            yield sender, json.loads(data.decode(errors="surrogatepass"))

    def _count_the_dead(self) -> None:
        if self._tolerant and (failures := self._communicator.Ack_failed()) != self._failures:
            self._failures = failures
            self.dead.update(self._in_world(self._communicator.Get_failed()))

    def _in_world(self, group: Any) -> list[int]:
        ranks: list[int] = group.Translate_ranks(None, self._world)
        group.Free()
        return ranks

    def _is_over(self, request: Any) -> bool:
        try:
            return bool(request.Test())
        except self._mpi.Exception:
            return True
