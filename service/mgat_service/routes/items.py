"""The catalogue."""

from typing import Annotated

from fastapi import Query

from mgat.domain.fields import Text
from mgat.domain.items import ItemIn
from mgat.domain.options import MAX_K
from mgat.storage import catalogue
from mgat_service.http.access import require_role
from mgat_service.http.routing import create_router
from mgat_service.routes.dependencies import StoreExecutorDep
from mgat_service.schemas.requests import ItemBatch, skip_placeholder_entries
from mgat_service.schemas.responses import Deleted, ItemReceipt

router = create_router("items")


@router.put("/items")
@require_role("shop")
async def put_items(items: ItemBatch, store_executor: StoreExecutorDep) -> ItemReceipt:
    """Add items or change their fields. Filters follow at once."""
    items, skipped = skip_placeholder_entries(items, "item_id")
    changes = [item.model_dump(exclude_unset=True) for item in items]
    changed_count = await store_executor.call_database(catalogue.put_items, changes)
    return ItemReceipt(accepted=len(items), changed=changed_count, skipped=skipped)


@router.get("/items")
@require_role("shop")
async def get_items(
    item_id: Annotated[list[Text], Query(max_length=MAX_K)], store_executor: StoreExecutorDep
) -> list[ItemIn]:
    """The catalogue entries of those of the items that have one."""
    return [
        ItemIn.model_construct(**fields)
        for fields in await store_executor.call_database(catalogue.read_listed_items, item_id)
    ]


@router.delete("/items/{item:path}")
@require_role("shop")
async def delete_item(item: Text, store_executor: StoreExecutorDep) -> Deleted:
    """Forget the entry, and keep the item out of lists until it is stated again. Events stay."""
    await store_executor.call_database(catalogue.delete_item, item)
    return Deleted(deleted=item)
