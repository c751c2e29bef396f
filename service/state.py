"""The parts that one serving process is made of."""

from typing import Annotated

from fastapi import Depends, Request

from treekiln.service.admission import Admission
from treekiln.service.bulletin import Bulletin
from treekiln.service.changes import Changes
from treekiln.service.errors import ReadOnlyError
from treekiln.service.jobs import Jobs
from treekiln.service.metrics import Metrics
from treekiln.service.playground import Playground
from treekiln.service.registry import Registry
from treekiln.service.settings import Settings
from treekiln.service.store import Store

SERVICE = "treekiln.service"  # a key of the request's scope


class Service:
    def __init__(self, settings: Settings, store: Store, bulletin: Bulletin) -> None:
        self.settings, self.registry = settings, Registry(store, bulletin)
        self.changes = Changes(self.registry, settings.keep_versions)
        self.metrics, self.admission = Metrics(bulletin), Admission(settings)
        self.playground = Playground()
        self._jobs = None if store.read_only else Jobs(store, settings.max_queued_jobs)

    @property
    def jobs(self) -> Jobs:
        if self._jobs is None:
            raise ReadOnlyError
        return self._jobs


def service_of(request: Request) -> Service:
    service: Service = request.scope[SERVICE]
    return service


async def _service(request: Request) -> Service:
    return service_of(request)


ServiceParameter = Annotated[Service, Depends(_service)]
