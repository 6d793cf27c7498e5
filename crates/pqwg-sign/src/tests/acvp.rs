//! NIST's ACVP vectors for FIPS 204. They are not in the repository: see CONTRIBUTING.md.
//!
//! They sign at FIPS 204's internal interface, so those cases go to libcrux directly.

use std::path::Path;

use libcrux_ml_dsa::ml_dsa_87::{
    self, MLDSA87Signature, MLDSA87SigningKey, MLDSA87VerificationKey,
};
use serde_json::Value;

use crate::ML_DSA_87;

/// The cases for ML-DSA-87, each with its group's fields.
fn cases(file: &str) -> Vec<Value> {
    let folder = std::env::var_os("PQWG_PUBLIC_VECTORS")
        .expect("set PQWG_PUBLIC_VECTORS to the folder that holds NIST's ML-DSA vectors");
    let text = std::fs::read(Path::new(&folder).join(file)).expect(file);
    let mut file: Value = serde_json::from_slice(&text).unwrap();
    let groups = file["testGroups"].as_array_mut().unwrap().iter_mut();
    let mut cases = Vec::new();
    for group in groups.filter(|group| group["parameterSet"] == "ML-DSA-87") {
        for case in group["tests"].take().as_array().unwrap() {
            let fields = group.as_object().unwrap().iter().chain(case.as_object().unwrap());
            cases.push(fields.map(|(name, value)| (name.clone(), value.clone())).collect());
        }
    }
    cases
}

fn bytes<T: TryFrom<Vec<u8>, Error: std::fmt::Debug>>(field: &Value) -> T {
    hex::decode(field.as_str().unwrap()).unwrap().try_into().unwrap()
}

#[test]
#[ignore = "needs PQWG_PUBLIC_VECTORS"]
fn ml_dsa_generates_nists_keys() {
    let cases = cases("mldsa-keygen.json");
    assert_eq!(cases.len(), 25);
    for case in cases {
        let (public, secret) = ML_DSA_87.generate(&bytes::<Vec<u8>>(&case["seed"])).unwrap();
        assert_eq!(public, bytes::<Vec<u8>>(&case["pk"]));
        // Secret keys are never encoded, so compare what they do.
        let theirs = MLDSA87SigningKey::new(bytes(&case["sk"]));
        let expected = ml_dsa_87::sign(&theirs, b"message", b"", [1; 32]).unwrap();
        assert_eq!(secret.sign(b"message", &[1; 32]).unwrap(), expected.as_slice());
    }
}

#[test]
#[ignore = "needs PQWG_PUBLIC_VECTORS"]
fn ml_dsa_signs_as_nist_does() {
    let cases = cases("mldsa-sig-gen.json");
    assert_eq!(cases.len(), 20);
    for case in cases {
        let key = MLDSA87SigningKey::new(bytes(&case["sk"]));
        let rnd = if case["deterministic"] == true { [0; 32] } else { bytes(&case["rnd"]) };
        let signature = ml_dsa_87::sign_internal(&key, &bytes::<Vec<u8>>(&case["message"]), rnd);
        assert_eq!(signature.unwrap().as_slice(), bytes::<Vec<u8>>(&case["signature"]));
    }
}

#[test]
#[ignore = "needs PQWG_PUBLIC_VECTORS"]
fn ml_dsa_accepts_and_rejects_as_nist_does() {
    let cases = cases("mldsa-sig-ver.json");
    assert_eq!(cases.len(), 15);
    for case in cases {
        let key = MLDSA87VerificationKey::new(bytes(&case["pk"]));
        let signature = MLDSA87Signature::new(bytes(&case["signature"]));
        let verdict =
            ml_dsa_87::verify_internal(&key, &bytes::<Vec<u8>>(&case["message"]), &signature);
        assert_eq!(case["testPassed"], verdict.is_ok(), "case {}", case["tcId"]);
    }
}
