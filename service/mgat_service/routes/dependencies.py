"""FastAPI dependencies on the objects in the lifespan state."""

from typing import Annotated, Any

from fastapi import Depends, Request

from mgat_service.background.attribution_worker import AttributionWorker
from mgat_service.lists.recommendation_service import RecommendationService
from mgat_service.store_executor import StoreExecutor
from mgat_service.write_health import WriteHealth


def get_service(request: Request) -> RecommendationService:
    service: RecommendationService = request.scope["state"]["service"]
    return service


def _depend_on_state(name: str) -> Any:
    """Return a dependency on the entry `name` of the lifespan state."""

    async def get_entry(request: Request) -> Any:
        return request.scope["state"][name]

    return Depends(get_entry)


WriteHealthDep = Annotated[WriteHealth, _depend_on_state("write_health")]
ServiceDep = Annotated[RecommendationService, _depend_on_state("service")]
AttributionWorkerDep = Annotated[AttributionWorker, _depend_on_state("attribution_worker")]
StoreExecutorDep = Annotated[StoreExecutor, _depend_on_state("store_executor")]
