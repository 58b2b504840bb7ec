use std::collections::BTreeMap;

/// A set of serial numbers, at about two bits each where they lie close together. Every node may
/// meet every application, and sets of their ids would then be most of the memory in use.
#[derive(Default)]
pub struct Serials(BTreeMap<u32, u64>);

fn word_and_bit(serial: u32) -> (u32, u64) {
    (serial / u64::BITS, 1 << (serial % u64::BITS))
}

impl Serials {
    /// Returns whether it is new.
    pub fn insert(&mut self, serial: u32) -> bool {
        let (index, bit) = word_and_bit(serial);
        let word = self.0.entry(index).or_default();
        std::mem::replace(word, *word | bit) & bit == 0
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, serial: u32) -> bool {
        let (index, bit) = word_and_bit(serial);
        let word = self.0.remove(&index).unwrap_or(0);
        self.0.extend((word & !bit != 0).then_some((index, word & !bit)));
        word & bit != 0
    }

    pub fn contains(&self, serial: u32) -> bool {
        let (index, bit) = word_and_bit(serial);
        self.0.get(&index).is_some_and(|word| word & bit != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_answers_as_a_plain_set_does() {
        let mut dice = fastrand::Rng::with_seed(1);
        let (mut serials, mut plain) = (Serials::default(), BTreeSet::new());
        for _ in 0..5000 {
            let serial = dice.choice([0, 1, 63, 64, u32::MAX]).unwrap();
            assert_eq!(serials.contains(serial), plain.contains(&serial));
            match dice.bool() {
                true => assert_eq!(serials.insert(serial), plain.insert(serial)),
                false => assert_eq!(serials.remove(serial), plain.remove(&serial)),
            }
            assert_eq!(serials.is_empty(), plain.is_empty());
        }
    }
}
