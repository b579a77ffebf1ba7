from mgat import Shop, clock
from mgat.attribution import totals
from mgat.cli.demo.shop import EXAMPLE_USER_ID, generate_demo_data
from mgat.cli.demo.shoppers import EXPERIMENT, EXPERIMENT_DAYS, ShopperSimulator
from mgat.experiments import results
from tests.support.shops import SHOP


def test_demo_shoppers_produce_attribution_and_experiment_results(shop_store):
    events = SHOP.events.filter(SHOP.events["user_id"].cast(int) < 700)
    shoppers = ShopperSimulator(Shop.from_store(shop_store), events, SHOP.items)
    shoppers.backfill_experiment()
    stats, [result] = totals.read_stats(shop_store), results.read_results(shop_store)
    assert len(stats.days) >= EXPERIMENT_DAYS
    assert stats.lists > stats.clicks > stats.orders > 0
    assert stats.positions[0].click_rate > stats.positions[-1].click_rate
    assert result.lift["personal"].conversion.value > 0
    results.stop_experiment(shop_store, EXPERIMENT)
    shoppers.simulate_sessions([clock.now()] * 9)
    assert totals.read_stats(shop_store).lists == stats.lists


def test_demo_events_are_recent_and_example_user_is_active():
    events = generate_demo_data().events
    assert (
        EXPERIMENT_DAYS
        <= (clock.now() - events["timestamp"].max()) / clock.DAY
        < EXPERIMENT_DAYS + 7
    )
    assert len(events.filter(user_id=EXAMPLE_USER_ID)) > 30
