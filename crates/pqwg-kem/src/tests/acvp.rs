//! NIST's ACVP vectors for FIPS 203. They are not in the repository: see CONTRIBUTING.md.

use std::path::Path;

use serde_json::Value;

use super::{backends_of, cpus, encapsulate, hex_field, label};
use crate::DecapsulationKey;
use crate::ml_kem::{MlKem512, MlKem768, MlKem1024};

/// Each case of a file, with its group.
fn cases(file: &str) -> Vec<(Value, Value)> {
    let folder = std::env::var_os("PQWG_PUBLIC_VECTORS")
        .expect("set PQWG_PUBLIC_VECTORS to the folder that holds NIST's ML-KEM vectors");
    let text = std::fs::read(Path::new(&folder).join(file)).expect(file);
    let mut file: Value = serde_json::from_slice(&text).unwrap();
    let mut cases = Vec::new();
    for group in file["testGroups"].as_array_mut().unwrap() {
        let tests = group["tests"].take();
        cases.extend(tests.as_array().unwrap().iter().map(|case| (group.clone(), case.clone())));
    }
    cases
}

fn cases_of(function: &str) -> Vec<(Value, Value)> {
    let mut cases = cases("mlkem-encap-decap.json");
    cases.retain(|(group, _)| group["function"] == function);
    cases
}

fn name(group: &Value) -> &str {
    group["parameterSet"].as_str().unwrap()
}

/// An encoded secret key, on each backend.
fn import(group: &Value, key: &[u8]) -> Vec<Box<dyn DecapsulationKey>> {
    let import = match name(group) {
        "ML-KEM-512" => MlKem512::import,
        "ML-KEM-768" => MlKem768::import,
        "ML-KEM-1024" => MlKem1024::import,
        other => panic!("unknown parameter set {other}"),
    };
    cpus().into_iter().map(|cpu| import(cpu, key).unwrap()).collect()
}

#[test]
#[ignore = "needs PQWG_PUBLIC_VECTORS"]
fn ml_kem_generates_nists_keys() {
    let cases = cases("mlkem-keygen.json");
    assert_eq!(cases.len(), 75);
    for (group, case) in cases {
        let seed = [hex_field(&case, "d"), hex_field(&case, "z")].concat();
        let theirs = &import(&group, &hex_field(&case, "dk"))[0];
        for kem in backends_of(name(&group)) {
            let (public, ours) = kem.generate(&seed).unwrap();
            assert_eq!(public, hex_field(&case, "ek"), "{}", label(kem));
            // Secret keys are never encoded, so compare what they do. A rejection shows z.
            for ciphertext in [encapsulate(kem, &public, &[1; 32]).0, vec![1; kem.ciphertext_len()]]
            {
                assert_eq!(ours.decapsulate(&ciphertext), theirs.decapsulate(&ciphertext));
            }
        }
    }
}

#[test]
#[ignore = "needs PQWG_PUBLIC_VECTORS"]
fn ml_kem_encapsulates_as_nist_does() {
    let cases = cases_of("encapsulation");
    assert_eq!(cases.len(), 75);
    for (group, case) in cases {
        for kem in backends_of(name(&group)) {
            let (ciphertext, secret) =
                encapsulate(kem, &hex_field(&case, "ek"), &hex_field(&case, "m"));
            assert_eq!(ciphertext, hex_field(&case, "c"), "{}", label(kem));
            assert_eq!(secret[..], hex_field(&case, "k"), "{}", label(kem));
        }
    }
}

#[test]
#[ignore = "needs PQWG_PUBLIC_VECTORS"]
fn ml_kem_decapsulates_and_rejects_as_nist_does() {
    let cases = cases_of("decapsulation");
    assert_eq!(cases.len(), 30);
    for (group, case) in cases {
        for key in import(&group, &hex_field(&group, "dk")) {
            let secret = key.decapsulate(&hex_field(&case, "c")).unwrap();
            assert_eq!(secret[..], hex_field(&case, "k"), "case {}", case["tcId"]);
        }
    }
}
