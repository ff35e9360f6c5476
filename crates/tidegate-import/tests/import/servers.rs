use tidegate_import::Options;
use tidegate_import::Verdict::{Mapped, NeedsPerson, NotNeeded};

use crate::{assert_defines, import, settings};

pub const BROKER: &str = r#"<?xml version="1.0"?>
<Broker>
  <CompiledApplication><ConfigurableProperty uri="startMode" override="Manual"/></CompiledApplication>
  <CompiledMessageFlow name="Orders">
    <ConfigurableProperty uri="Orders#processingTimeoutAction" override="restartExecutionGroup"/>
    <ConfigurableProperty uri="Orders#additionalInstances" override="3"/>
    <ConfigurableProperty uri="Orders#maximumRateMsgsPerSec" override="9"/>
    <ConfigurableProperty uri="Orders#wlmPolicy" override="{Shop}:Calm"/>
    <ConfigurableProperty uri="Orders#commitCount"/>
    <ConfigurableProperty uri="Orders#In.queueName" override="ORDERS"/>
  </CompiledMessageFlow>
</Broker>"#;

pub const POLICY: &str = r#"<policies><policy policyType="WorkloadManagement" policyName="Calm">
  <maximumRateMsgsPerSec>0</maximumRateMsgsPerSec>
  <notificationThresholdMsgsPerSec> 25 </notificationThresholdMsgsPerSec>
  <processingTimeoutSec>45</processingTimeoutSec>
  <additionalInstances/>
</policy></policies>"#;

pub const PORTLETS: &str = r#"<portlet-app xmlns="urn:portlets">
  <portlet><portlet-name>Stock Ticker</portlet-name><portlet-class>a.B</portlet-class><portlet-preferences>
    <preference><name>com.ibm.wps.pe.plm.minrequest</name><value>4</value></preference>
    <preference><name>com.ibm.wps.pe.plm.maxrequest</name><value>12</value></preference>
    <preference><name>com.ibm.wps.pe.plm.average.time.processing</name><value>3000</value></preference>
    <preference><name>colour</name><value>red</value></preference>
  </portlet-preferences></portlet>
  <portlet><portlet-name>News</portlet-name><portlet-preferences>
    <preference><name>com.ibm.wps.pe.plm.maxrequest</name><value>5</value></preference>
    <preference><name>com.ibm.wps.pe.plm.minrequest</name><value>5</value></preference>
  </portlet-preferences></portlet>
  <portlet><portlet-name>Clock</portlet-name></portlet>
</portlet-app>"#;

pub const SCHEDULER: &str = r#"<properties><event-manager><scheduler>
  <bpd-queue-capacity merge="replace">30</bpd-queue-capacity>
  <re-execute-limit>2</re-execute-limit>
  <sync-queue-capacity>8</sync-queue-capacity>
  <start-paused>true</start-paused>
</scheduler></event-manager><mail/></properties>"#;

pub const DTX: &str = r"[Launcher]
Trace=C:\x\new
[Connections Manager] ; pools
;HLim=99
stray words
HLimDB = 6 ; for the ledger
HLim=
HLimTimeout=20
MinFTP=3
HLimFTP=2
IdleMQS=40
IdleMQSC=50
Keep=-1
SLimALE=1
SLim=many
HSleep=2
PollWaitTimeMin=500
";

#[test]
fn a_policy_beats_its_flow_and_a_blank_inherits() {
    let imported = import(&[("broker.xml", BROKER), ("calm.policyxml", POLICY)], &Options::default());
    assert_defines(
        &imported,
        r#"[job.Orders]
        worker = true
        concurrency = 4
        rate = "unlimited"
        notify_rate = "25/s"
        timeout = "45s"
        on_timeout = "restart""#,
    );
    assert_eq!(
        settings(&imported, NeedsPerson),
        ["CompiledApplication: startMode", "Orders", "Orders: In.queueName"]
    );
    assert_eq!(
        settings(&imported, NotNeeded),
        ["Orders: maximumRateMsgsPerSec", "Orders: commitCount", "Calm: additionalInstances"]
    );
    assert_eq!(settings(&imported, Mapped).len(), 6);
}

#[test]
fn a_flow_without_its_policy_says_so() {
    let imported = import(&[("broker.xml", BROKER)], &Options { nodes: Some(2), ..Options::default() });
    assert_defines(&imported, "job.Orders = { worker = true, concurrency = 8, rate = '18/s' }");
    assert!(settings(&imported, NeedsPerson).contains(&"Orders: wlmPolicy"));
}

#[test]
fn a_policy_alone_becomes_a_job_with_the_old_defaults() {
    let text = r#"<p:Policy xmlns:p="urn:p" xmlns:w="urn:w"><w:workloadManagement>
        <w:processingTimeoutSec>7</w:processingTimeoutSec><w:maximumRateMsgsPerSec>-2</w:maximumRateMsgsPerSec>
    </w:workloadManagement></p:Policy>"#;
    let imported = import(&[("dir/Slow.xml", text)], &Options::default());
    assert_defines(
        &imported,
        "job.Slow = { worker = true, concurrency = 1, timeout = '7s', on_timeout = 'notify' }",
    );
    assert_eq!(settings(&imported, NeedsPerson), ["Slow", "Slow: maximumRateMsgsPerSec"]);
}

#[test]
fn monitored_portlets_become_routes() {
    let imported = import(&[("portlet.xml", PORTLETS)], &Options::default());
    assert_defines(
        &imported,
        r#"[route.Stock-Ticker]
        layer = true
        concurrency = 12
        reopen_at = 4
        breaker = { average_time = "3s", samples = 50, reopen_after = "manual" }
        [route.News]
        layer = true
        concurrency = 5
        reopen_at = "manual""#,
    );
    assert_eq!(
        settings(&imported, NeedsPerson),
        [
            "Stock Ticker: colour",
            "portlet Stock Ticker",
            "portlet News",
            "News: com.ibm.wps.pe.plm.minrequest"
        ]
    );
    assert_eq!(settings(&imported, NotNeeded), ["Stock Ticker: portlet-class", "portlet Clock"]);
}

#[test]
fn overrides_win_and_capacities_are_for_all_nodes() {
    let base = "<properties><event-manager><scheduler><bpd-queue-capacity>1</bpd-queue-capacity>\
        <async-queue-capacity>7</async-queue-capacity><heartbeat-expiration>20000</heartbeat-expiration>\
        </scheduler></event-manager></properties>";
    let files = [("100Custom.xml", SCHEDULER), ("80EventManager.xml", base)];
    let imported = import(&files, &Options { nodes: Some(3), ..Options::default() });
    assert_defines(
        &imported,
        r#"[gate]
        async-queue.concurrency = 21
        bpd-queue.concurrency = 90
        system-queue.concurrency = 30
        sync-queue.ordered = true
        [job]
        async-task = { worker = true, attempts = 3, lost_after = "20s", gates = ["async-queue"] }
        bpd-task = { worker = true, attempts = 3, lost_after = "20s", gates = ["bpd-queue"] }
        system-task = { worker = true, attempts = 3, lost_after = "20s", gates = ["system-queue"] }
        sync-task = { worker = true, attempts = 3, lost_after = "20s", gates = ["sync-queue"] }"#,
    );
    assert_eq!(settings(&imported, NeedsPerson), ["mail", "tasks", "start-paused"]);
    assert_eq!(settings(&imported, NotNeeded), ["sync-queue-capacity", "bpd-queue-capacity"]);
}

#[test]
fn the_connection_manager_becomes_pool_defaults() {
    let imported = import(&[("dtx.ini", DTX)], &Options::default());
    assert_defines(
        &imported,
        r#"[pool]
        max = "unlimited"
        idle_timeout = "never"
        max_age = "never"
        check_after = "0s"
        wait_timeout = "20s"
        postgres.max = 6
        mysql.max = 6
        ftp.max = 2
        amqp.idle_timeout = "40s""#,
    );
    assert_eq!(
        settings(&imported, NeedsPerson),
        ["line 5", "Launcher: Trace", "IdleMQSC", "SLimALE", "SLim", "PollWaitTimeMin", "MinFTP"]
    );
    assert_eq!(settings(&imported, NotNeeded), ["HLim", "HSleep"]);
}
