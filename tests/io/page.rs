//! The page, in a real browser.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use regatta_record::io::{File, Io};
use regatta_record::job::{Job, Rank};
use regatta_record::{Header, Home, Kind, Writer};
use regatta_testkit::{Run, Scratch, eventually, need, scratch};
use serde_json::{Value, json};

use crate::report::report_of;

/// Headless Chromium, driven through its DevTools pipe.
struct Browser {
    child: Child,
    messages: BufReader<ChildStdout>,
    session: Value,
    events: Vec<Value>,
}

impl Browser {
    fn start(scratch: &Scratch) -> Self {
        let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
        let script = format!(
            "exec timeout 200 chromium --headless {sandbox} --disable-gpu --disable-quic --no-first-run --disable-sync \
             --disable-background-networking --disable-component-update --host-resolver-rules='MAP * ~NOTFOUND' \
             --user-data-dir=browser --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1"
        );
        let mut child = scratch
            .command("sh")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let messages = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, messages, session: json!(""), events: Vec::new() };
        let target =
            browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].take();
        browser
    }

    fn next(&mut self) -> Value {
        let mut message = Vec::new();
        self.messages.read_until(0, &mut message).unwrap();
        serde_json::from_slice(message.strip_suffix(&[0]).expect("Chromium left")).unwrap()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let request =
            json!({ "id": 1, "method": method, "params": params, "sessionId": self.session });
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            match self.next() {
                mut answer if answer["id"] == 1 => return answer["result"].take(),
                event => self.events.push(event),
            }
        }
    }

    fn open(&mut self, page: &Path) {
        for domain in ["Page", "Runtime", "Log", "Network"] {
            self.call(&format!("{domain}.enable"), json!({}));
        }
        self.call("Page.navigate", json!({ "url": format!("file://{}", page.display()) }));
        eventually("the page loads", || {
            let state = "!!document.querySelector('main') && document.readyState";
            self.evaluate("location.pathname") == page.to_str().unwrap()
                && self.evaluate(state) == "complete"
        });
    }

    /// Whether each chart has a mark that can be seen, as a list with commas.
    fn charts_drawn(&mut self) -> Value {
        self.evaluate(
            "[...document.querySelectorAll('figure')]
                .map(figure => [...figure.querySelectorAll('path, rect')]
                    .map(mark => mark.getBoundingClientRect())
                    .some(box => box.width > 2 && box.height > 20))
                .join()",
        )
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": expression }))["result"]["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It quits when its pipe closes.
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

#[test]
fn the_page_draws_its_charts_in_a_browser_and_shows_a_hostile_name_as_text() {
    need!(root, "chromium");
    let (scratch, name) = (scratch!(), "<img src=x onerror=alert(1)>");
    report_of(
        &scratch,
        &[],
        &format!(
            "$R run -n 2 --oversubscribe --report dd if=/dev/zero 'of={name}' bs=10 count=9000"
        ),
    );
    scratch.regatta("report -o page.html").ok();
    let mut browser = Browser::start(&scratch);
    browser.open(&scratch.path("page.html"));
    assert_eq!(browser.charts_drawn(), ["true"; 6].join(","));
    assert_eq!(browser.evaluate("document.images.length"), 0);
    assert_eq!(
        browser
            .evaluate(&format!("document.querySelector('.finding').innerText.includes('{name}')")),
        true
    );

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.evaluate(background);
    browser.call(
        "Emulation.setEmulatedMedia",
        json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] }),
    );
    assert_ne!(browser.evaluate(background), light);
    browser.call(
        "Emulation.setDeviceMetricsOverride",
        json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": true }),
    );
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);

    let count =
        |method: &str| browser.events.iter().filter(|event| event["method"] == method).count();
    let troubles = [
        "Log.entryAdded",
        "Runtime.consoleAPICalled",
        "Runtime.exceptionThrown",
        "Page.javascriptDialogOpening",
    ];
    assert_eq!(troubles.map(count), [0; 4], "{:?}", browser.events);
    let urls = browser.events.iter().filter_map(|event| event["params"]["request"]["url"].as_str());
    assert_eq!(urls.filter(|url| !url.starts_with("data:")).count(), 1);
}

#[test]
fn the_page_of_ten_thousand_ranks_with_a_file_each_is_small_and_drawn() {
    need!("chromium");
    let scratch = scratch!();
    let rank = |rank| Rank {
        rank,
        host: format!("node{:04}", rank / 64),
        exit_code: Some(0),
        wall_s: 1000.0,
        user_s: f64::from(rank * 7919 % 1000),
        peak_memory_bytes: u64::from(rank) << 20,
        ..Rank::default()
    };
    let file = |rank| (format!("/scratch{}/{rank}", "/folder".repeat(60)), File::default());
    let writer =
        Writer::start(&Home::at(scratch.home()), Header::now(Kind::Run, vec!["large".into()]));
    writer.put(Job { ranks: (0..10_000).map(rank).collect(), ..Job::default() });
    writer.put(Io { files: (0..10_000).map(file).collect(), ..Io::default() });
    writer.finish(0).unwrap();

    scratch.regatta("report -o page.html").ok();
    assert!(scratch.read("page.html").len() < 5_000_000);
    let mut browser = Browser::start(&scratch);
    browser.open(&scratch.path("page.html"));
    assert_eq!(browser.charts_drawn(), "true,true");
}

#[test]
fn the_first_screen_says_how_a_run_went_and_what_to_do_next() {
    need!("chromium");
    let scratch = scratch!();
    let mut browser = Browser::start(&scratch);
    let laptop = json!({ "width": 1280, "height": 720, "deviceScaleFactor": 1, "mobile": false });
    browser.call("Emulation.setDeviceMetricsOverride", laptop);
    let mut first_screen = |name: &str| {
        scratch.regatta(&format!("report -o {name}.html")).ok();
        browser.open(&scratch.path(&format!("{name}.html")));
        let visible = "[...document.querySelectorAll('.verdict, .split, .finding .fix')]
            .filter(part => part.getBoundingClientRect().bottom <= innerHeight)
            .map(part => part.innerText).join(' ')";
        browser.evaluate(visible).as_str().unwrap().to_owned()
    };
    let job = |script: &str| {
        let mut run = scratch.regatta("run -n 1 --report sh -c");
        run.arg(script).env_remove("LD_LIBRARY_PATH");
        run
    };
    let shows = |screen: String, texts: &[&str]| {
        assert!(texts.iter().all(|text| screen.contains(text)), "{screen}");
        assert_eq!(
            screen.contains("Nothing to fix"),
            texts.contains(&"Nothing to fix"),
            "{screen}"
        );
    };
    job("sleep 0.1").ok();
    shows(first_screen("healthy"), &["Nothing to fix", "compute", "start-up"]);
    job("dd if=/dev/zero of=file bs=10 count=9000").ok();
    shows(first_screen("slow"), &["fix small-io", "saves up to", "Next Move 1 MiB", "rank 0"]);
    job("exit 3").run().exits(3);
    shows(first_screen("failed"), &["The run failed: rank 0", "status 3", "Next Read what"]);
    let _live = job("sleep 600").start();
    eventually("the live run has figures", || {
        scratch.regatta("report").run().stdout.contains("is still going after")
    });
    shows(first_screen("live"), &["still going", "compute", "Next Ask for the report again"]);
}
