//! The search, on a bench whose clock and step times are made up.

use std::time::Duration;

use cmdgraph_adapter::{Recipe, Trigger};

use super::Tuning;
use super::search::{Bench, Way, search};
use crate::error::Result;

const fn recipe(early_words: u32) -> Way {
    Way::Specialized(Recipe {
        unroll: true,
        trigger: Trigger::First,
        early_words,
        prompt_words: 0,
        registers: None,
    })
}

const WAYS: [Way; 4] = [recipe(0), recipe(32), Way::General, Way::Serial];
const HOUR: Duration = Duration::from_secs(3600);

/// The seconds of a step, from the index in `WAYS` of each kind's way and the steps so far.
type Cost<'a> = &'a dyn Fn(&[usize], u32) -> f64;

struct Fake<'a> {
    cost: Cost<'a>,
    /// Each step is up to this share slower, and one in twenty takes thrice as long.
    noise: f64,
    random: u64,
    now: Duration,
    steps: u32,
    setting: Vec<usize>,
    /// Whether both recipes give the same kernel.
    has_twins: bool,
    reports: Vec<usize>,
}

/// Every kind starts on the general kernel.
fn index(way: Way) -> usize {
    WAYS.iter().position(|it| *it == way).unwrap_or(2)
}

impl<'a> Fake<'a> {
    fn new(kinds: usize, noise: f64, seed: u64, cost: Cost<'a>) -> Self {
        let (now, setting, reports) = (Duration::ZERO, vec![2; kinds], Vec::new());
        Self { cost, noise, random: seed, now, steps: 0, setting, has_twins: false, reports }
    }

    fn uniform(&mut self) -> f64 {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.random >> 11) as f64 / (1u64 << 53) as f64
    }

    fn tune(&mut self, budget: Duration) -> (Vec<usize>, Tuning) {
        let ways = vec![WAYS.to_vec(); self.setting.len()];
        let (setting, tuning) = search(self, &ways, budget).unwrap();
        assert!(tuning.after() <= tuning.before());
        (setting.into_iter().map(index).collect(), tuning)
    }
}

impl Bench for Fake<'_> {
    fn elapsed(&self) -> Duration {
        self.now
    }

    fn prepare(&mut self, _: &[usize], _: Way, _: Duration) -> Result<()> {
        self.now += Duration::from_millis(20);
        Ok(())
    }

    fn identity(&self, _: usize, way: Way) -> Option<usize> {
        Some(index(way).max(self.has_twins.into()))
    }

    fn switch(&mut self, setting: &[Way]) -> Result<bool> {
        self.setting = setting.iter().copied().map(index).collect();
        Ok(true)
    }

    fn step(&mut self) -> Result<Duration> {
        let spike = if self.noise > 0.0 && self.uniform() < 0.05 { 3.0 } else { 1.0 };
        let noise = spike * (1.0 + self.noise * self.uniform());
        let time = Duration::from_secs_f64((self.cost)(&self.setting, self.steps) * noise);
        self.steps += 1;
        self.now += time;
        Ok(time)
    }

    fn report(&mut self, progress: &Tuning) {
        self.reports.push(progress.tried());
    }
}

/// Kind 0 is fastest with the second recipe, kind 1 with no edges, and kind 2 with the first recipe.
fn mixed(setting: &[usize]) -> f64 {
    let costs = [[0.8, 0.5, 1.0, 1.1], [1.0, 1.1, 1.0, 0.7], [0.6, 0.9, 1.0, 1.0]];
    setting.iter().zip(costs).map(|(way, costs)| costs[*way]).sum()
}

// Rules: SPEC-10
#[test]
fn each_kind_gets_its_fastest_way_at_any_length_of_step() {
    for (scale, noise) in [(3e-6, 0.05), (1e-4, 0.02), (0.03, 0.0)] {
        let cost = |setting: &[usize], _| mixed(setting) * scale;
        let mut fake = Fake::new(3, noise, 1, &cost);
        let (setting, tuning) = fake.tune(HOUR);
        assert_eq!(setting, [1, 3, 0], "{scale}");
        assert!((tuning.after().div_duration_f64(tuning.before()) - 0.6).abs() < 0.02, "{tuning}");
        assert_eq!((fake.reports, tuning.total()), ((1..=16).collect(), 16));
    }
}

// Rules: SPEC-11
#[test]
fn noise_and_drift_do_not_make_a_slower_way_win() {
    for seed in 0..200 {
        let drift = [0.0, 0.01, -0.01][seed as usize % 3];
        let cost = |setting: &[usize], steps: u32| {
            let slower = setting.iter().filter(|way| **way != 2).count() as f64;
            1e-3 * (1.0 + 0.03 * slower) * f64::exp(drift * f64::from(steps.min(500)))
        };
        assert_eq!(Fake::new(3, 0.05, seed, &cost).tune(HOUR).0, [2, 2, 2], "{seed}");
    }
}

// Rules: SPEC-10
#[test]
fn a_gain_is_found_in_a_step_that_gets_slower_or_alternates() {
    let slower = |setting: &[usize], steps: u32| mixed(setting) * 1e-3 * f64::from(20 + steps);
    assert_eq!(Fake::new(3, 0.0, 0, &slower).tune(HOUR).0, [1, 3, 0]);
    let uneven = |setting: &[usize], steps: u32| mixed(setting) * 1e-3 * f64::from(1 + steps % 2);
    assert_eq!(Fake::new(3, 0.0, 0, &uneven).tune(HOUR).0, [1, 3, 0]);
}

// Rules: SPEC-11
#[test]
fn a_gain_that_does_not_last_is_given_up() {
    let cost = |setting: &[usize], steps: u32| match setting {
        [0] if steps < 40 => 0.005,
        [2] => 0.01,
        _ => 0.02,
    };
    let (setting, tuning) = Fake::new(1, 0.0, 0, &cost).tune(HOUR);
    assert_eq!((setting, tuning.after()), (vec![2], tuning.before()));
}

// Rules: SPEC-12
#[test]
fn the_budget_ends_the_search_and_keeps_the_gain_so_far() {
    let cost = |setting: &[usize], _| mixed(setting) * 0.01;
    let (mut fake, budget) = (Fake::new(3, 0.0, 0, &cost), Duration::from_secs(2));
    let (setting, tuning) = fake.tune(budget);
    assert!(setting == [0, 0, 0] && tuning.tried() < tuning.total(), "{setting:?}, {tuning}");
    assert!(fake.now < budget.mul_f64(1.1), "{:?}", fake.now);

    let mut fake = Fake::new(3, 0.0, 0, &cost);
    assert_eq!((fake.tune(Duration::ZERO).1.tried(), fake.steps), (0, 0));
}

#[test]
fn a_kernel_that_was_tried_is_not_timed_again() {
    let cost = |setting: &[usize], _| {
        assert_ne!(setting, [1]);
        0.01
    };
    let mut fake = Fake { has_twins: true, ..Fake::new(1, 0.0, 0, &cost) };
    assert_eq!(fake.tune(HOUR).1.tried(), 4);
}
