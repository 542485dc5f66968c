"""aiokafka's tour for test_tours.py, which describes its arguments and output."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

ADDRESSES, TOPIC, GROUP, *CODECS = sys.argv[1:]


async def describe(admin):
    (topic,) = await admin.describe_topics([TOPIC])
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, TOPIC)])
    settings = {name: value for name, value, *_ in response.resources[0][-1]}
    return len(topic["partitions"]), settings.get("retention.ms")


async def produce(codec):
    options = {"enable_idempotence": True, "compression_type": None if codec == "none" else codec}
    async with AIOKafkaProducer(bootstrap_servers=ADDRESSES, **options) as producer:
        keys, headers = [f"{codec}-{n}".encode() for n in range(30)], [("codec", codec.encode())]
        sends = [await producer.send(TOPIC, key * 20, key, n % 3, headers=headers) for n, key in enumerate(keys)]
        await asyncio.gather(*sends)


async def consume(admin):
    options = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "fetch_max_wait_ms": 100}
    async with AIOKafkaConsumer(TOPIC, bootstrap_servers=ADDRESSES, group_id=GROUP, **options) as consumer:
        for _ in range(30):
            record = await consumer.getone()
            texts = [record.key, record.value, dict(record.headers)["codec"]]
            print("read", record.partition, record.offset, b" ".join(texts).decode())
        (response,) = await admin.describe_consumer_groups([GROUP])
        print("members", len(response.to_object()["groups"][0]["members"]))
        await consumer.commit()


async def main():
    admin = AIOKafkaAdminClient(bootstrap_servers=ADDRESSES)
    await admin.start()
    await admin.create_topics([NewTopic(TOPIC, 2, 3, topic_configs={"retention.ms": "3600000"})])
    await admin.create_partitions({TOPIC: NewPartitions(3)})
    await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, TOPIC, {"retention.ms": "7200000"})])
    while (described := await describe(admin)) != (3, "7200000"):
        await asyncio.sleep(0.05)
    print("described", *described)

    for codec in CODECS:
        await produce(codec)
        await consume(admin)

    for partition, committed in (await admin.list_consumer_group_offsets(GROUP)).items():
        print("committed", partition.partition, committed.offset)
    for name, *_ in await admin.list_consumer_groups():
        print("group", name)
    await admin.delete_records({TopicPartition(TOPIC, 0): RecordsToDelete(before_offset=5)})
    await admin.delete_topics([f"{TOPIC}-spare"])
    await admin.close()


asyncio.run(main())
