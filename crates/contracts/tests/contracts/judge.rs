use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use blockquant::{Context, Format, Isa};
use blockquant_contracts::fkc::{Determinism, Operation};
use blockquant_contracts::judge::{Options, Profile, Promise, Verdict};
use blockquant_contracts::{Call, Error, Kernel, Operand, Out, Registry, Request};

use crate::{blocks, bundle, decode, only, with_outside};

/// Why the planner will not use the outside kernel, if it will not.
fn objection(registry: &Registry, request: Request) -> Option<String> {
    let (bytes, request) = (blocks(Format::Q8_0, 64), Request { kernel: Some("my_q8_0".into()), ..request });
    let inputs = [Operand::stored(Format::Q8_0, &bytes, &[64]).unwrap()];
    registry.plan(&Context::new(), &request, &inputs).err().map(|error| error.to_string())
}

fn exact() -> Request {
    Request { max_ulp: Some(0), ..Request::new(Operation::Dequantize) }
}

/// A right decoder, whose result is then tampered with.
fn tampered(tamper: impl Fn(&Context, &mut [f32]) + Send + Sync) -> impl Kernel {
    move |context: &mut Context, call: Call, out: Out| {
        let values = out.elements()?;
        Format::Q8_0.decode(call.inputs[0].bytes()?, values)?;
        tamper(context, values);
        Ok(())
    }
}

fn nudge(values: &mut [f32]) {
    values.iter_mut().rfind(|value| value.is_normal()).into_iter().for_each(|value| *value = value.next_up());
}

#[track_caller]
fn is_caught(edits: &[(&str, &str)], kernel: impl Kernel + 'static, promise: Promise, words: &str) {
    let mut registry = with_outside(edits, kernel);
    assert!(objection(&registry, Request { max_ulp: Some(9), ..exact() }).is_some());
    let report = registry.judge(&only(&["my_"])).unwrap();
    let breaches = Vec::from_iter(report.broken().flat_map(|verdict| &verdict.breaches));
    assert!(!breaches.is_empty() && breaches.iter().all(|breach| breach.promise == promise), "{breaches:?}");
    assert!(breaches[0].to_string().contains(words), "{}", breaches[0]);
    assert!(
        objection(&registry, Request::new(Operation::Dequantize)).unwrap().contains("broke its contract")
    );
}

const LOOSE: (&str, &str) = ("max_ulp: 0", "max_ulp: 1");

#[test]
fn a_kernel_that_is_one_ulp_off_is_caught() {
    let off = || tampered(|_, values| nudge(values));
    is_caught(&[], off(), Promise::MaxUlp, "1 ULP off");
    is_caught(&[("max_ulp: 0", "max_relative: 1e-8")], off(), Promise::MaxRelative, "relative");
    is_caught(&[("max_ulp: 0", "max_absolute: 1e-9")], off(), Promise::MaxAbsolute, "absolute");

    let mut honest = with_outside(&[LOOSE], off());
    assert_eq!(honest.judge(&only(&["my_"])).unwrap().broken().count(), 0);
    assert!(
        objection(&honest, exact()).is_some()
            && objection(&honest, Request { max_ulp: Some(1), ..exact() }).is_none()
    );
}

#[test]
fn a_kernel_that_does_not_repeat_its_bits_is_caught() {
    let when = |condition: fn(&Context) -> bool| {
        tampered(move |context, values| {
            if condition(context) {
                nudge(values)
            }
        })
    };
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    is_caught(
        &[LOOSE],
        when(|_| CALLS.fetch_add(1, Ordering::Relaxed).is_multiple_of(2)),
        Promise::Determinism,
        "again",
    );
    is_caught(&[LOOSE], when(|context| context.threads() > 1), Promise::Determinism, "threads");
    if Isa::active().name() != "portable" {
        is_caught(
            &[LOOSE],
            when(|context| context.instruction_set().name() == "portable"),
            Promise::Determinism,
            "than on",
        );
    }
}

#[test]
fn a_kernel_that_leaves_output_unwritten_is_caught() {
    // Only a zeroed output would hide this one.
    let skips_zeros =
        |context: &mut Context, call: Call, out: Out| match call.inputs[0].bytes()?[2..34] == [0; 32] {
            true => Ok(()),
            false => decode(context, call, out),
        };
    is_caught(&[], skips_zeros, Promise::FullOutput, "element 0 unwritten");
    let skips_last = |_: &mut Context, call: Call, out: Out| {
        let values = out.elements::<f32>()?;
        let (last, before) = (values.len() - 1, values[values.len() - 1]);
        Format::Q8_0.decode(call.inputs[0].bytes()?, values)?;
        values[last] = before;
        Ok(())
    };
    is_caught(&[], skips_last, Promise::FullOutput, "element 31 unwritten");
}

#[test]
fn a_kernel_that_fails_or_panics_is_caught() {
    is_caught(
        &[],
        tampered(|_, values| assert!(values.len() < 1000, "too long")),
        Promise::Completion,
        "too long",
    );
    let strided = ("contiguous: required", "contiguous: accepted, strided: accepted");
    is_caught(&[strided], decode, Promise::Completion, "strided");
}

#[test]
fn an_outside_kernel_counts_only_once_this_revision_is_audited() {
    let (mut registry, folder) = (with_outside(&[], decode), tempfile::tempdir().unwrap());
    let bitwise = Request { determinism: Determinism::Bitwise, ..Request::new(Operation::Dequantize) };
    assert_eq!(objection(&registry, Request::new(Operation::Dequantize)), None);
    assert!(
        [exact(), bitwise]
            .into_iter()
            .all(|request| objection(&registry, request).unwrap().contains("not audited"))
    );

    let (report, path) = (registry.judge(&only(&["my_"])).unwrap(), folder.path().join("new/profile.json"));
    assert_eq!(objection(&registry, exact()), None);
    assert!(report.verdicts.iter().all(|verdict| verdict.errors.ulp == Some(0) && verdict.speed.is_none()));
    report.profile().save(&path).unwrap();
    registry.judge(&only(&["dequantize.Q4_0"])).unwrap().profile().save(&path).unwrap();

    let profile = Profile::load(&path).unwrap().unwrap();
    for (edits, counts) in [(&[][..], true), (&[("revision_base: \"1\"", "revision_base: \"2\"")], false)] {
        let mut later = with_outside(edits, decode);
        later.use_profile(&profile).unwrap();
        assert_eq!(objection(&later, exact()).is_none(), counts);
    }

    let text = fs::read_to_string(&path).unwrap();
    for (from, to) in
        [("\"cpu\":\"", "\"cpu\":\"Not "), ("\"blockquant_profile\":1", "\"blockquant_profile\":2")]
    {
        fs::write(&path, text.replace(from, to)).unwrap();
        assert!(matches!(Profile::load(&path), Err(Error::StaleProfile(_))));
    }
    report.profile().save(&path).unwrap();
    assert_eq!(Profile::load(&path).unwrap(), Some(report.profile()));
}

#[test]
fn a_kernel_that_takes_no_probe_stays_unknown() {
    let mut registry = with_outside(&[("[U8]", "[U8]\n      shape_constraint: dim[-1]=64")], decode);
    let report = registry.judge(&Options { timed: true, ..only(&["my_"]) }).unwrap();
    assert!(
        report
            .verdicts
            .iter()
            .all(|verdict| (verdict.probes, verdict.errors.ulp, verdict.speed) == (0, None, None))
    );
    assert!(objection(&registry, exact()).unwrap().contains("not audited"));
}

#[test]
fn our_kernels_keep_their_promises_and_those_of_the_three_bundles() {
    let mut registry = Registry::new();
    for name in ["dequantize", "quantize", "matmul"] {
        registry.register(&bundle(name)).unwrap();
    }
    let report = registry.judge(&only(&[])).unwrap();
    // That contract asks for equal batch axes only in its comments, and so promises more than its kernel does.
    let is_known =
        |verdict: &Verdict| verdict.kernel == "matmul" && verdict.breaches[0].detail.contains("batch");
    let (known, others): (Vec<_>, Vec<_>) = report.broken().partition(|verdict| is_known(verdict));
    assert!(others.is_empty() && !known.is_empty(), "{others:#?}");
    for binding in registry.bindings() {
        let verdicts = registry.verdicts(binding);
        assert!(
            verdicts.iter().any(|verdict| verdict.covers(Isa::active()) && verdict.probes > 0),
            "{binding:?}"
        );
    }
}
