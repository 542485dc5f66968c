// kafkajs's tour for ../test_tours.py, which describes its arguments and output.
const { setTimeout: sleep } = require("node:timers/promises");
const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const [addresses, topic, groupId, ...codecs] = process.argv.slice(2);
const kafka = new Kafka({ brokers: addresses.split(","), logLevel: logLevel.ERROR });
const admin = kafka.admin();
const resource = { type: ConfigResourceTypes.TOPIC, name: topic };
const retention = (value) => [{ name: "retention.ms", value }];

async function describe() {
  const { topics } = await admin.fetchTopicMetadata({ topics: [topic] });
  const { resources } = await admin.describeConfigs({ resources: [{ ...resource, configNames: ["retention.ms"] }] });
  return `${topics[0].partitions.length} ${resources[0].configEntries[0].configValue}`;
}

async function produce(codec) {
  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  const messages = Array.from({ length: 30 }, (_, number) => {
    const key = `${codec}-${number}`;
    return { partition: number % 3, key, value: key.repeat(20), headers: { codec } };
  });
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  await producer.send({ topic, messages, compression });
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let left = 30;
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ partition, message }) => {
      console.log(`read ${partition} ${message.offset} ${message.key} ${message.value} ${message.headers.codec}`);
      if (--left === 0) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  const { groups } = await admin.describeGroups([groupId]);
  console.log(`members ${groups[0].members.length}`);
  // This waits for the commit that follows each batch.
  await consumer.disconnect();
}

async function main() {
  await admin.connect();
  await admin.createTopics({
    topics: [{ topic, numPartitions: 2, replicationFactor: 3, configEntries: retention("3600000") }],
  });
  await admin.createPartitions({ topicPartitions: [{ topic, count: 3 }] });
  await admin.alterConfigs({ resources: [{ ...resource, configEntries: retention("7200000") }] });
  let described;
  while ((described = await describe()) !== "3 7200000") await sleep(50);
  console.log(`described ${described}`);

  for (const codec of codecs) {
    await produce(codec);
    await consume();
  }

  const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
  for (const { partition, offset } of partitions) console.log(`committed ${partition} ${offset}`);
  for (const group of (await admin.listGroups()).groups) console.log(`group ${group.groupId}`);
  await admin.deleteTopicRecords({ topic, partitions: [{ partition: 0, offset: "5" }] });
  await admin.deleteGroups([`${groupId}-spare`]);
  await admin.deleteTopics({ topics: [`${topic}-spare`] });
  await admin.disconnect();
}

main();
