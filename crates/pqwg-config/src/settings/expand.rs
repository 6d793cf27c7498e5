//! Turns the table into fields and methods.
//!
//! `peer_table!(status_struct { pub struct PeerStatus(required fields) { other fields } })` declares
//! that struct with the table's fields after its own. Each method is one call into `field.rs` for
//! each entry; no logic lives here.

/// The type of a field in a config, which may be silent.
macro_rules! written {
    (Plain $item:ty) => { $item };
    (List $item:ty) => { Vec<$item> };
    ($shape:ident $item:ty) => { Option<$item> };
}

/// The type of a field in a running interface.
macro_rules! held {
    (One $item:ty) => { $item };
    ($shape:ident $item:ty) => { written!($shape $item) };
}

macro_rules! is_list {
    ($shape:ident) => {
        stringify!($shape) == "List"
    };
}

/// The form of a field.
macro_rules! form {
    ($section:ident $field:ident) => {
        $crate::settings::table::$section::$field
    };
}

macro_rules! keys_and_forms {
    ($($section:ident
        running { $($(#[$a:meta])* [$($key:ident)*] $field:ident: $b:ident<$item:ty> = $form:expr;)* }
        file_only { $($(#[$c:meta])* [$($fkey:ident)*] $ffield:ident: $d:ident<$fitem:ty> = $fform:expr;)* }
        reported { $($(#[$e:meta])* [] $rfield:ident: $f:ident<$ritem:ty> = $rform:expr;)* }
        by_hand { $($hkey:ident: $kind:expr;)* }
    )*) => {
        /// The name of a setting, spelled as in a file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[allow(missing_docs, clippy::upper_case_acronyms)]
        pub enum Key {
            $($($($key,)*)* $($($fkey,)*)* $($hkey,)*)*
        }

        impl Key {
            /// Every key, with its spelling and section.
            pub(crate) const ALL: &[(Self, &str, $crate::config::Section)] = &[$(
                $($((Self::$key, stringify!($key), $crate::config::Section::$section),)*)*
                $($((Self::$fkey, stringify!($fkey), $crate::config::Section::$section),)*)*
                $((Self::$hkey, stringify!($hkey), $crate::config::Section::$section),)*
            )*];

            pub(crate) fn kind(self) -> Kind {
                let mut kind = None;
                $(
                    $(kind = kind.or($section::$field.kind_of(self));)*
                    $(kind = kind.or($section::$ffield.kind_of(self));)*
                    $(kind = kind.or((self == Self::$hkey).then_some($kind));)*
                )*
                kind.unwrap_or(Kind::Text)
            }

            /// Whether further lines add to the setting, rather than replace it.
            pub(crate) fn is_list(self) -> bool {
                matches!(self, Self::DNS | Self::AllowedIPs)
                    $($($(|| self == Self::$key && is_list!($b))*)*
                    $($(|| self == Self::$fkey && is_list!($d))*)*)*
            }

            /// For the key of a file that holds a secret, the secret's own key.
            pub(crate) fn first_of_entry(self) -> Self {
                let entries: &[&[Self]] = &[$($(&[$(Self::$key),*],)* $(&[$(Self::$fkey),*],)*)*];
                entries.iter().find(|keys| keys.contains(&self)).map_or(self, |keys| keys[0])
            }
        }

        $(
            /// The forms of one section's fields.
            pub(crate) struct $section;

            #[allow(non_upper_case_globals)]
            impl $section {
                $(pub(crate) const $field: Form<$item> =
                    $form.of(stringify!($field), &[$(Key::$key),*]);)*
                $(pub(crate) const $ffield: Form<$fitem> =
                    $fform.of(stringify!($ffield), &[$(Key::$fkey),*]);)*
                $(pub(crate) const $rfield: Form<$ritem> = $rform.of(stringify!($rfield), &[]);)*
            }
        )*
    };
}

/// The struct, and `blank`, which takes the required fields and gives the rest their defaults.
macro_rules! declare {
    ({
        $(#[$meta:meta])*
        pub struct $name:ident $(($($(#[$rdoc:meta])* pub $required:ident: $rtype:ty,)*))? {
            $($(#[$odoc:meta])* pub $own:ident: $otype:ty,)*
        }
    } $($(#[$doc:meta])* $field:ident: $type:ty = $initial:expr;)*) => {
        $(#[$meta])*
        #[non_exhaustive]
        pub struct $name {
            $($($(#[$rdoc])* pub $required: $rtype,)*)?
            $($(#[$odoc])* pub $own: $otype,)*
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            pub(crate) fn blank($($($required: $rtype),*)?) -> Self {
                Self { $($($required,)*)? $($own: Default::default(),)* $($field: $initial,)* }
            }
        }
    };
}

/// A section of a config.
macro_rules! config_struct {
    ($name:ident => $change:ident $declaration:tt $section:ident
        running { $($(#[$doc:meta])* [$($key:ident)*] $field:ident: $shape:ident<$item:ty> = $form:expr;)* }
        file_only { $($(#[$fdoc:meta])* [$($fkey:ident)*] $ffield:ident: $fshape:ident<$fitem:ty> = $fform:expr;)* }
        reported $reported:tt by_hand $by_hand:tt
    ) => {
        declare!($declaration
            $($(#[$doc])* $field: written!($shape $item) = form!($section $field).initial();)*
            $($(#[$fdoc])* $ffield: written!($fshape $fitem) = form!($section $ffield).initial();)*
        );

        impl $name {
            /// Takes a line's value if its key is in the table, and gives its list entries' number.
            pub(crate) fn read(&mut self, key: Key, text: &str) -> Option<Result<usize, Cause>> {
                $(if form!($section $field).has_key(key) {
                    return Some(form!($section $field).read(&mut self.$field, text));
                })*
                $(if form!($section $ffield).has_key(key) {
                    return Some(form!($section $ffield).read(&mut self.$ffield, text));
                })*
                None
            }

            /// Takes from `other` the running settings of which this section says nothing.
            #[allow(dead_code, reason = "only peers need it")]
            pub(crate) fn complete_from(&mut self, other: &Self) {
                $(form!($section $field).complete(&mut self.$field, &other.$field);)*
            }

            /// Asks for the running settings. With `clear`, also for the defaults of those left out.
            pub(crate) fn fill(&self, change: &mut $change, clear: bool) {
                $(change.$field = form!($section $field).change(&self.$field, clear);)*
            }
        }
    };
}

/// A section of a request.
macro_rules! change_struct {
    ($name:ident => $status:ident $declaration:tt $section:ident
        running { $($(#[$doc:meta])* [$($key:ident)*] $field:ident: $shape:ident<$item:ty> = $form:expr;)* }
        $($rest:tt)*
    ) => {
        declare!($declaration $($(#[$doc])* $field: Option<held!($shape $item)> = None;)*);

        impl $name {
            /// The words that `set` knows.
            #[doc(hidden)]
            pub fn set_words() -> Vec<$crate::SetWord> {
                [$(form!($section $field).word::<held!($shape $item)>()),*].into_iter().flatten().collect()
            }

            /// Changes the setting that `pqwg set` calls `word`, or gives `None` if there is none.
            /// A secret is given as the file that holds it.
            #[doc(hidden)]
            pub fn set(&mut self, word: &str, text: &str) -> Option<Result<(), Cause>> {
                $(if form!($section $field).has_word(word) {
                    return Some(form!($section $field).typed(text).map(|new| self.$field = Some(new)));
                })*
                None
            }

            fn copy_entry(&mut self, setting: $crate::config::Key, from: &$status) {
                $(if form!($section $field).is_written_under(setting) {
                    self.$field = Some(Clone::clone(&from.$field));
                })*
            }

            pub(crate) fn send(&self, out: &mut $crate::uapi::field::Fields) {
                $(if let Some(new) = &self.$field {
                    form!($section $field).send(new, out);
                })*
            }

            /// Takes a line's value if its key is in the table, and gives its list entries' number.
            pub(crate) fn receive(&mut self, key: &str, text: &str) -> Option<Result<usize, Cause>> {
                $(if form!($section $field).has_socket_key(key) {
                    let new = self.$field.get_or_insert_with(|| form!($section $field).initial());
                    return Some(form!($section $field).receive(new, text));
                })*
                None
            }
        }
    };
}

/// A section's settings as a tunnel keeps them.
macro_rules! setup_struct {
    ($name:ident => $change:ident, $status:ident $declaration:tt $section:ident
        running { $($(#[$doc:meta])* [$($key:ident)*] $field:ident: $shape:ident<$item:ty> = $form:expr;)* }
        $($rest:tt)*
    ) => {
        declare!($declaration
            $($(#[$doc])* $field: held!($shape $item) = form!($section $field).initial();)*
        );

        impl $name {
            fn take_from(&mut self, change: &mut $change) {
                $(if let Some(new) = change.$field.take() {
                    self.$field = new;
                })*
            }

            fn copy_to(&self, status: &mut $status) {
                $(status.$field.clone_from(&self.$field);)*
            }

            fn copy_from(&mut self, status: &$status) {
                $(self.$field.clone_from(&status.$field);)*
            }

            fn differing_entries(&self, other: &Self) -> impl Iterator<Item = Key> {
                [$(form!($section $field).key_if(self.$field != other.$field)),*].into_iter().flatten()
            }
        }
    };
}

/// The same without the first entry, `Name`, which no two peers have in common.
macro_rules! setup_struct_without_name {
    ($name:ident => $change:ident, $status:ident $declaration:tt $section:ident
        running { $(#[$doc:meta])* [Name] name: Optional<String> = $form:expr; $($running:tt)* }
        $($rest:tt)*
    ) => {
        setup_struct!($name => $change, $status $declaration $section running { $($running)* });
    };
}

/// A section of a status.
macro_rules! status_struct {
    ($name:ident $declaration:tt $section:ident
        running { $($running:tt)* } file_only $file_only:tt reported { $($reported:tt)* } $($rest:tt)*
    ) => {
        status_struct!(@ $name $declaration $section $($running)* $($reported)*);
        status_struct!(@settings $name $($running)*);
    };
    (@settings $name:ident
        $($(#[$doc:meta])* [$($key:ident)*] $field:ident: $shape:ident<$item:ty> = $form:expr;)*
    ) => {
        impl $name {
            #[allow(dead_code, reason = "only peers need it")]
            fn copy_settings_from(&mut self, other: &Self) {
                $(self.$field.clone_from(&other.$field);)*
            }
        }
    };
    (@ $name:ident $declaration:tt $section:ident
        $($(#[$doc:meta])* [$($key:ident)*] $field:ident: $shape:ident<$item:ty> = $form:expr;)*
    ) => {
        declare!($declaration
            $($(#[$doc])* $field: held!($shape $item) = form!($section $field).initial();)*
        );

        impl $name {
            /// The labels and values that `pqwg show` lists after the fields that it lays out itself.
            #[doc(hidden)]
            pub fn rows(&self) -> Vec<(&'static str, String)> {
                [$(form!($section $field).row(&self.$field)),*].into_iter().flatten().collect()
            }

            /// Those members of `pqwg show --json` that are one field each. None is a secret or a command.
            #[doc(hidden)]
            pub fn members(&self) -> Vec<(&'static str, serde_json::Value)> {
                [$(form!($section $field).member(&self.$field)),*].into_iter().flatten().collect()
            }

            pub(crate) fn write(&self, out: &mut $crate::text::Lines) {
                $(form!($section $field).write(&self.$field, out);)*
            }

            pub(crate) fn send(&self, out: &mut $crate::uapi::field::Fields) {
                $(form!($section $field).report(&self.$field, out);)*
            }

            /// Takes a line's value if its key is in the table, and gives its list entries' number.
            pub(crate) fn receive(&mut self, key: &str, text: &str) -> Option<Result<usize, Cause>> {
                $(if form!($section $field).has_socket_key(key) {
                    return Some(form!($section $field).receive(&mut self.$field, text));
                })*
                None
            }
        }
    };
}
