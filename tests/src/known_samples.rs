//! Writes profiles whose samples are given one by one, so that every figure of a report on them is known.

use std::{fs::File, path::Path};

use rprofd_proto::{
    file::Writer,
    v1::{record::Kind, *},
};

const SECOND: u64 = 1_000_000_000;

/// Writes a profile of ten seconds with this many samples of a millisecond in each stack, evenly spread over the time.
/// A stack is its frames with `;` between them, outermost first. A frame is `FUNCTION`, or `FUNCTION@MODULE`. Each
/// frame is at the line of `app.c` whose number is its depth, and line N reads `statement(N);`.
pub fn write(path: &Path, stacks: &[(&str, u64)]) {
    let (mut samples, mut thread) = (Samples::default(), samples::Thread::default());
    for &(stack, count) in stacks {
        let mut caller = 0;
        for (line, frame) in (1..).zip(stack.split(';')) {
            let ((name, module), id) =
                (frame.split_once('@').unwrap_or((frame, "app")), samples.stacks.len() as u32 + 1);
            samples.functions.push(samples::Function {
                id,
                name: name.into(),
                module: module.into(),
                file: "app.c".into(),
            });
            samples.stacks.push(samples::Stack { id, caller, function: id, line });
            caller = id;
        }
        thread.stacks.extend((0..count).map(|_| caller));
        thread.times_ns.extend((0..count).map(|index| 10 * SECOND * index / count));
        thread.cpu_ns.extend((0..count).map(|_| SECOND / 1000));
    }
    samples.threads.push(thread);
    let source: String = (1..10).map(|line| format!("\tstatement({line});\n")).collect();
    let mut writer = Writer::new(File::create(path).unwrap()).unwrap();
    for record in [
        Kind::Started(Started { collectors: vec!["sample".into()], ..Started::default() }),
        Kind::Process(Process { command: "app".into(), ..Process::default() }),
        Kind::Samples(samples),
        Kind::Attachment(Attachment { path: "app.c".into(), content: source.into() }),
        Kind::Finished(Finished { elapsed_ns: 10 * SECOND, ..Finished::default() }),
    ] {
        writer.write(&record.into()).unwrap();
    }
}
