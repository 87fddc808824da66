"""Choosing sources, and making topics on clusters that refuse settings or are slow to learn of new topics."""

from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import topic_settings
from densiflow.kafka.recent import source_partitions
from densiflow.kafka.requirements import unmet_requirements
from densiflow.kafka.setup import ensure_topics
from densiflow.kafka.topics import Topics, select_sources
from testkit.topics import admin_client, create_topic
from testkit.workers import wait_for


def test_a_pattern_takes_no_topic_of_any_app_and_all_others():
    foreign = ["plant-hall", "plant.boiler", "plant.mine.extra", "plant.other.density"]
    existing = [
        *Topics("plant.mine").own(),
        *Topics("plant.theirs").own(),
        "plant.mine-births",
        *foreign,
        "__plant",
        "office",
    ]
    assert select_sources(Settings(app="plant.mine", topic_pattern=".*plant.*"), existing) == foreign
    named = Settings(app="plant.mine", topic=["plant.theirs.density"])
    assert select_sources(named, existing) == ["plant.theirs.density"]


def test_check_and_worker_select_the_same_topics(broker, unique):
    plant = unique("plant")
    create_topic(broker, f"{plant}.boiler")
    ensure_topics(
        admin_client(broker), Settings(app=f"{plant}.other", topic=[f"{plant}.boiler"], partitions=1)
    )
    settings = Settings(broker=broker, app=plant, topic_pattern=f"{plant}.*", partitions=1)
    _, sources = ensure_topics(admin_client(broker), settings)
    assert sources == list(source_partitions(settings)) == [f"{plant}.boiler"]


class Fussy:
    """A real admin client that refuses some settings, and fails the first of each kind of describe."""

    def __init__(self, broker, refused=(), code=KafkaError.INVALID_CONFIG, flaky=False):
        self._admin, self._refused, self._code = admin_client(broker), refused, code
        self._failures = dict.fromkeys(["describe_topics", "describe_configs"] if flaky else [])

    def create_topics(self, new, **options):
        bad = [topic for topic in new if any(key.startswith(self._refused) for key in topic.config)]
        good = [topic for topic in new if topic not in bad]
        answers = self._admin.create_topics(good, **options) if good else {}
        return answers | {topic.topic: failed(self._code) for topic in bad}

    def __getattr__(self, name):
        if self._failures.pop(name, True):
            return getattr(self._admin, name)
        code = KafkaError._TIMED_OUT if name == "describe_topics" else KafkaError.UNKNOWN_TOPIC_OR_PART
        return lambda *what, **options: {
            key: failed(code) for key in getattr(self._admin, name)(*what, **options)
        }


def failed(code):
    answer = Future()
    answer.set_exception(KafkaException(KafkaError(code)))
    return answer


@pytest.mark.parametrize(
    ("refused", "code", "limit"),
    [
        (("segment.",), KafkaError.INVALID_CONFIG, "8388608"),
        (("segment.ms", "max.message"), KafkaError.POLICY_VIOLATION, "1048588"),
    ],
)
def test_topics_are_made_without_the_settings_that_a_service_refuses(broker, unique, refused, code, limit):
    topics, _ = ensure_topics(
        Fussy(broker, refused, code), Settings(app=unique("app"), topic=[unique()], partitions=1)
    )
    (made,) = topic_settings(admin_client(broker), [topics.changelog("density")]).values()
    assert (made["cleanup.policy"], made["max.message.bytes"]) == ("compact", limit)
    assert made["segment.ms"] != "600000"


def test_a_setting_that_keeps_state_is_never_given_up(broker, unique):
    with pytest.raises(DensiflowError, match="cannot set up the topics"):
        ensure_topics(
            Fussy(broker, ("retention.ms",)), Settings(app=unique("app"), topic=[unique()], partitions=1)
        )


def test_describes_are_tried_again(broker, unique):
    topics, _ = ensure_topics(
        Fussy(broker, flaky=True), Settings(app=unique("app"), topic=[unique()], partitions=3)
    )
    assert topics.partitions == 3


def test_new_topics_are_waited_for_where_a_broker_has_not_heard_of_them(broker, unique):
    class Slow(Fussy):
        def create_topics(self, new, **options):
            self.describe_topics = self.unknown_once
            return super().create_topics(new, **options)

        def unknown_once(self, wanted, **options):
            del self.describe_topics
            return {name: failed(KafkaError.UNKNOWN_TOPIC_OR_PART) for name in wanted.topic_names}

    admin = Slow(broker)
    ensure_topics(admin, Settings(app=unique("app"), topic=[unique()], partitions=3))
    assert "describe_topics" not in vars(admin)


def test_check_says_what_it_cannot_try_before_the_first_start(broker, unique):
    settings = Settings(broker=broker, app=unique("app"), topic=[unique()], partitions=1)
    assert ["were not tried" in problem.text for problem in unmet_requirements(settings)] == [True]
    ensure_topics(admin_client(broker), settings)
    assert ["has replication 1" in problem.text for problem in unmet_requirements(settings)] == [True]


def test_history_is_kept_as_long_as_the_setting_says_and_a_default_never_shortens_it(broker, unique):
    app, admin = unique("app"), admin_client(broker)

    def start(**history):
        ensure_topics(admin, Settings(app=app, topic=[f"{app}.in"], partitions=1, **history))

    def wait_until_kept(days):
        name = f"{app}.history"
        wait_for(lambda: topic_settings(admin, [name])[name]["retention.ms"] == str(days * 86_400_000))

    start(history="off")
    assert f"{app}.history" not in admin.list_topics(timeout=30).topics
    for history, days in (({}, 30), ({"history": "2d"}, 2), ({}, 30), ({"history": "90d"}, 90), ({}, 90)):
        start(**history)
        wait_until_kept(days)
